"""What the oracle's own Python runs as it starts, as the package `_ambit_tools`.

It uses the case's own Python, so it keeps to the standard library and the syntax of Python 3.6.
"""
