"""Gives a project, as it was at one commit or release, an environment and a test command."""
