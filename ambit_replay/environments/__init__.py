"""Root file systems, locked by hash and named by digest."""
