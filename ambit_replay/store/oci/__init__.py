"""OCI image layouts on disk, and the client for OCI registries."""
