"""Replays the last moments of a run that was cut short at their recorded pace.

What a killed candidate leaves depends on how long it had after each answer. Were all answers sent at once,
a replay would end with more work done, or less.
"""

import asyncio
import math
import time

_PACED_SECONDS = 2.0


class Tempo:
    """Moments are the tape's, in milliseconds. Without `stopped`, nothing waits."""

    def __init__(self, stopped: int | None) -> None:
        self._stopped = stopped
        # The `time.monotonic` at which the run is due to stop.
        self._due = -math.inf

    @property
    def overtime(self) -> float:
        """The seconds to add to the run's limit, so that pacing takes none from a slower candidate."""
        return 0 if self._stopped is None else _PACED_SECONDS

    def covers(self, moment: int) -> bool:
        return self._stopped is not None and self._before_stop(moment) < _PACED_SECONDS

    def note(self, moment: int) -> None:
        """The replay has got to `moment`. If it is late, all that follows is put back."""
        if self._stopped is not None:
            self._due = max(self._due, time.monotonic() + min(self._before_stop(moment), _PACED_SECONDS))

    def seconds_until_stop(self) -> float:
        return self._due - time.monotonic()

    async def wait_for(self, moment: int) -> None:
        while (seconds := self.seconds_until_stop() - self._before_stop(moment)) > 0:
            await asyncio.sleep(seconds)

    def _before_stop(self, moment: int) -> float:
        return max((self._stopped or 0) - moment, 0) / 1000
