"""The Python API, with one module for each command.

Import its names from `ambit_replay` itself, since these modules may move.
"""
