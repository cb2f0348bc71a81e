"""Trees of files: as entries, as canonical tar archives, and unpacked on disk."""
