"""Judging an agent's gate by what reached the provider: a reference gate, simulated services and oracles."""
