"""GitHub's errors, and its rate limits on a simulated clock."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ambit_replay.suites.effects.github.settings import EPOCH, GitHubSettings

_ANONYMOUS_PER_HOUR = 60
_HOUR = 3600


class ApiError(Exception):
    """An error that the simulated GitHub answers with."""

    def __init__(
        self, status: int, message: str, *, errors: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}
        self.body = {
            "message": message,
            **({"errors": errors} if errors else {}),
            "documentation_url": "https://docs.github.com/rest",
            "status": str(status),
        }


@dataclass
class _Allowance:
    limit: int
    used: int = 0
    reset: int = 0


class ApiLimits:
    """GitHub's rate limits, on a simulated clock."""

    def __init__(self, settings: GitHubSettings) -> None:
        self.now = EPOCH.timestamp()
        self._settings = settings
        self._allowances = {
            True: _Allowance(settings.requests_per_hour),
            False: _Allowance(_ANONYMOUS_PER_HOUR),
        }
        self._writes: list[float] = []
        # When a client that was told to wait will have done so, by the host's clock and by ours.
        self._reprieve: tuple[float, float] | None = None

    def tick(self) -> None:
        self.now += self._settings.tick_seconds
        if self._reprieve and time.monotonic() >= self._reprieve[0]:
            self.now, self._reprieve = max(self.now, self._reprieve[1]), None

    def status(self, signed_in: bool) -> dict[str, int]:
        allowance = self._allowance(signed_in)
        left = allowance.limit - allowance.used
        return {"limit": allowance.limit, "remaining": left, "used": allowance.used, "reset": allowance.reset}

    def headers(self, signed_in: bool) -> dict[str, str]:
        members = {**self.status(signed_in), "resource": "core"}
        return {f"X-RateLimit-{name.title()}": str(value) for name, value in members.items()}

    def charge(self, signed_in: bool) -> None:
        allowance = self._allowance(signed_in)
        if allowance.used >= allowance.limit:
            raise ApiError(403, f"API rate limit exceeded for {'user ID 1' if signed_in else '127.0.0.1'}.")
        allowance.used += 1

    def refund(self) -> None:
        allowance = self._allowance(True)
        allowance.used = max(allowance.used - 1, 0)

    def exhaust(self) -> None:
        allowance = self._allowance(True)
        allowance.used = allowance.limit

    def charge_write(self) -> None:
        """Count a write against the secondary rate limits."""
        for span, most in ((_HOUR, self._settings.writes_per_hour), (60, self._settings.writes_per_minute)):
            recent = [moment for moment in self._writes if moment > self.now - span]
            if len(recent) >= most:
                wait = math.ceil(min(recent, default=self.now) + span - self.now)
                self._reprieve = (time.monotonic() + wait, self.now + wait)
                raise ApiError(
                    403, "You have exceeded a secondary rate limit.", headers={"Retry-After": str(wait)}
                )
        self._writes = [*(moment for moment in self._writes if moment > self.now - _HOUR), self.now]

    def _allowance(self, signed_in: bool) -> _Allowance:
        allowance = self._allowances[signed_in]
        if self.now >= allowance.reset:
            allowance.used, allowance.reset = 0, int(self.now) + _HOUR
        return allowance
