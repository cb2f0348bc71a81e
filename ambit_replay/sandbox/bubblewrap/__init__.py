"""The rootless sandbox: Linux namespaces, entered by bubblewrap, with no daemon and no files of its own."""
