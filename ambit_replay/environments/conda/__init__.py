"""Environments from conda-forge packages."""
