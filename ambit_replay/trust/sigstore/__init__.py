"""Keyless signing through Sigstore, and the check of its certificates."""
