"""The guards that run in each Python process of an oracle's sandbox, as the package `_ambit_guards`.

They use the case's own Python, so they keep to the standard library and the syntax of Python 3.6. They
import little, because a test may check which modules are loaded. They observe and report: the judge
outside the sandbox decides what an observation means.
"""
