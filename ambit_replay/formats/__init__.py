"""The versioned documents, their digests and how a state is derived. No I/O."""
