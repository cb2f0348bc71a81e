"""How fast calls leave, and how long the gateway bears with a provider."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RateLimits:
    """Times are in seconds. `calls_per_minute` is for each upstream, shared by all the runs of a plan."""

    calls_per_minute: float = 480
    # This many calls may leave at once after a quiet spell.
    burst: int = 16
    parallel_calls_per_run: int = 8
    first_retry: float = 0.5
    # Longer than the minute over which providers count, so that any limit a candidate provoked has lifted.
    rate_limit_patience: float = 90
    outage_patience: float = 15
    connect: float = 15
    # How long a stream's preamble is held back, in case an error follows that is worth a retry.
    preamble: float = 5
    # As long as the official clients wait, since a plain answer is silent until it is whole.
    stall: float = 600
