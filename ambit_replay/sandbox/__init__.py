"""One contract for running a command sealed off, and its back ends."""
