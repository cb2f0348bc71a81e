"""One run, as a person reads it: its conversation, its changes and its verdict."""
