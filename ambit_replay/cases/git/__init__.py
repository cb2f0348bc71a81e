"""A commit and its history as a base state, rebuilt from objects and never copied from a `.git`."""
