"""Judges replayed runs, and compares them with the recorded ones."""
