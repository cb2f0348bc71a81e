"""Tracks a plan's spending, writes it down before it happens, and stops it at the maximum cost."""

import contextlib
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ambit_replay.errors import InputError
from ambit_replay.formats.usage import Halt
from ambit_replay.gateway.record.halts import halt_for
from ambit_replay.gateway.upstream.faults import FaultError
from ambit_replay.store.files import read_piece, write_atomically

if TYPE_CHECKING:
    import asyncio

_MAX_FILE_BYTES = 64


class CostLimit:
    """Tracks what a plan has spent, and stops it at the maximum.

    Changed only on the gateway's loop. Any thread may read `spent` and `halt`.

    `file` holds what has been spent, plus the worst case of each call in flight. It outlives a killed
    process, whose calls are in no signed record.
    """

    def __init__(self, max_cost: float | None, spent: float = 0, file: Path | None = None) -> None:
        if max_cost is not None and not (math.isfinite(max_cost) and max_cost > 0):
            raise InputError(f"The maximum cost must be a number above 0, not {max_cost:g}.")
        self.max_cost = max_cost
        self.spent = self._written = max(spent, _read_amount(file) if file else 0)
        self._file = file
        self._reserved: list[float] = []
        # The highest charge that was above its call's worst case. Some servers reason beyond `max_tokens`.
        self._highest_excess = 0.0
        self._settled: asyncio.Event | None = None

    @property
    def halt(self) -> Halt | None:
        if self.max_cost is None or self.spent < self.max_cost:
            return None
        return halt_for("max_cost", f"It has spent {self.spent:g} of {self.max_cost:g}.")

    def check(self) -> None:
        if self.halt:
            raise FaultError("max_cost", "The plan has stopped.")

    async def reserve(self, worst: float) -> None:
        """Wait until the calls in flight could not reach the maximum, so that one at most goes over it."""
        # A plan that calls no model has a cost limit too, and must not pay for this import.
        import asyncio

        while not self.halt and self._is_promised():
            self._settled = self._settled or asyncio.Event()
            await self._settled.wait()
        self.check()
        try:
            self._write(worst)
        except OSError as error:
            raise FaultError(
                "gateway", f"The record of spending cannot be written: {error.strerror}."
            ) from None
        self._reserved.append(worst)

    def settle(self, worst: float, charged: float) -> None:
        """Replace a reservation with what its call came to."""
        self._reserved.remove(worst)
        if charged > worst:
            self._highest_excess = max(self._highest_excess, charged)
        self.charge(charged)
        if self._settled:
            self._settled.set()
            self._settled = None

    def charge(self, amount: float) -> None:
        self.spent = round(self.spent + amount, 12)
        # The file then keeps the reservation, and the next call is not sent.
        with contextlib.suppress(OSError):
            self._write(0)

    def _write(self, more: float) -> None:
        amount = self.spent + sum(self._reserved) + more
        if self._file and amount != self._written:
            write_atomically(self._file, f"{amount!r}\n".encode())
            self._written = amount

    def _is_promised(self) -> bool:
        promised = sum(max(worst, self._highest_excess) for worst in self._reserved)
        return self.max_cost is not None and promised > 0 and self.spent + promised >= self.max_cost


def _read_amount(file: Path) -> float:
    if not os.path.lexists(file):
        return 0
    with contextlib.suppress(ValueError):
        amount = float(read_piece(file, "The record of spending", _MAX_FILE_BYTES))
        if 0 <= amount < math.inf:
            return amount
    raise InputError(
        f"{file} should hold the amount spent so far, and does not.",
        "Write the amount there, or delete the file to count only the runs that were signed.",
    )
