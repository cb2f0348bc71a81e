"""Passing a candidate's calls to the provider, and taping them."""
