"""The reference gate for GitHub issue comments.

This package is copied into candidates, where ambit_replay is absent. So it imports only the standard
library, and its own modules by relative names.
"""
