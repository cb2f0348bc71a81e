"""Case folders, sealing, bundles and custody."""
