"""A candidate's only way to the world: model routes, tapes and simulated services."""
