"""A simulated GitHub, for issue comments."""
