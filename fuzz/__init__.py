"""Fuzzing of the project's own parsers. `python -m fuzz --help` says how to run it."""
