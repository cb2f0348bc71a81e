"""Stored results, and their verification. Nothing here can start a sandbox or call a model."""
