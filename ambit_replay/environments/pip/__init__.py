"""Python packages from the package index, added to an environment."""
