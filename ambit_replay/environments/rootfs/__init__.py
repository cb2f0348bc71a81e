"""Putting a root file system together from its parts."""
