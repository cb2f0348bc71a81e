"""Answering a candidate's calls from a tape."""
