"""Case folders from other formats."""
