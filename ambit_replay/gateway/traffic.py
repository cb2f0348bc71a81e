"""How long a candidate ran on after its last request and answer, so that a replay can give it as long."""

import math
import time

from ambit_replay.formats.tape import Lull


class Traffic:
    """Moments are those of `time.monotonic`."""

    def __init__(self) -> None:
        self._asked_at: float | None = None
        self._told_at: float | None = None
        self._least_to_read = 0.0

    def note_request(self) -> None:
        self._asked_at = time.monotonic()

    def note_answer(self, *, least_to_read: float = 0) -> None:
        """Something was sent to the candidate: a whole answer, or part of a stream."""
        self._told_at, self._least_to_read = time.monotonic(), least_to_read

    def lull_until(self, moment: float) -> Lull:
        def since(event: float | None) -> int | None:
            return None if event is None else max(round((moment - event) * 1000), 0)

        return Lull(after_request=since(self._asked_at) or 0, after_answer=since(self._told_at))

    def end_of(self, lull: Lull) -> float:
        """The earlier of the two, since a replay's answers come at once and shift one against the other."""
        end = -math.inf if self._asked_at is None else self._asked_at + lull.after_request / 1000
        if self._told_at is None or lull.after_answer is None:
            return end
        return min(end, self._told_at + max(lull.after_answer / 1000, self._least_to_read))
