"""The kinds of oracle, registered by entry point."""
