"""Serves the package indexes that a case declares, as of its cutoff, and tapes what was served."""
