"""Build steps, which an author runs once, in a sandbox with the network."""
