"""A pytest plug-in that runs only some tests, and can record the calls that they make to the project.

This package is copied into the oracle's sandbox while a case is drafted. It runs on the project's own Python,
3.6 or later, and imports nothing else of ours. It has no part in any verdict.
"""
