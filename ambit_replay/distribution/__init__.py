"""Moving bundles and results between people: kits, folders and registries."""
