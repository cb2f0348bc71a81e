"""Assembles a root file system from the parts that a lock names."""
