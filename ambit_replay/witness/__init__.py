"""A third party's gateway, which registers plans and attempts and signs for the calls that it passes on.

`protocol` describes the exchange. `server`, `registry`, `calls` and `log` are the witness's side, and
`connection` and `forwarder` are the runner's.
"""
