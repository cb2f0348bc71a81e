"""Keeping credentials and oracles out of what is packed, since all of that can be published."""
