"""Searching all that a candidate can read for what it must not know."""
