"""How long the gateway keeps trying a provider, and how long a provider asks it to wait."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from ambit_replay.gateway.dialects.json_access import member, objects, string

# The official clients give up on a provider that asks for a longer wait than this many seconds.
LONGEST_WAIT = 120
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_ALLOWANCE_HEADERS = ("x-ratelimit-{part}-{unit}", "anthropic-ratelimit-{unit}-{part}")


@dataclass(frozen=True)
class RetryPolicy:
    """How often and for how long a failed call is retried.

    Times are in seconds. A call is retried `retries` times, and then until its patience is used up.
    """

    retries: int = 2
    first_retry: float = 0.5
    longest_backoff: float = 15
    # Longer than the minute over which providers count, so that any limit a candidate provoked has lifted.
    rate_limit_patience: float = 90
    outage_patience: float = 15
    # A retry that has met no rate limit after this long has got through, and other calls may follow it.
    admission: float = 1
    connect: float = 15
    # How long a stream's preamble is held back, in case an error follows that is worth a retry.
    preamble: float = 5
    # As long as the official clients wait, since a plain answer is silent until it is whole.
    stall: float = 600


def requested_wait(headers: Mapping[str, str], error: Any) -> float | None:
    """Give the seconds after which an error says to try again, or None if it does not say."""
    after = headers.get("retry-after", "")
    waits = [
        _number(headers.get("retry-after-ms", ""), 0.001),
        _number(after, 1),
        _seconds_until(after),
        # Gemini sends no header.
        *(_duration(string(detail.get("retryDelay"))) for detail in objects(member(error, "details"))),
    ]
    return next((wait for wait in waits if wait is not None), None)


def wait_for_allowance(headers: Mapping[str, str]) -> float:
    """Give the seconds until an allowance is renewed, if a response says that it has used the last of one."""
    waits = [0.0]
    for header in _ALLOWANCE_HEADERS:
        for unit in ("requests", "tokens"):
            if headers.get(header.format(part="remaining", unit=unit)) == "0":
                reset = headers.get(header.format(part="reset", unit=unit), "")
                waits.append(_duration(reset) or _seconds_until(reset) or _number(reset, 1) or 0)
    return max(wait for wait in waits if wait <= LONGEST_WAIT)


def _number(text: str, unit: float) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value * unit if 0 <= value < math.inf else None


def _duration(text: str) -> float | None:
    """Read a duration such as 6m0.5s."""
    parts = _DURATION.findall(text)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if parts else None


def _seconds_until(date: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            return max(parse(date).timestamp() - time.time(), 0)
        except (ValueError, OverflowError):
            continue
    return None
