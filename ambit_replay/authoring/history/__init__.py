"""Drafting a case from a real event: a commit, or a release."""
