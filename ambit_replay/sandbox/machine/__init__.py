"""Machines: a writable root on which jobs run as root, and may leave processes running.

Both back ends start the same `supervisor` for each machine, `local` as a process and `docker` in a container.
"""
