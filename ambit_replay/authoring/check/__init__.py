"""Trying a case before it is sealed: its controls, its task and its leaks."""
