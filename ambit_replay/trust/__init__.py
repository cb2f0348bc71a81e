"""Keys, signatures, encryption and whom to trust."""
