"""What a whole plan has spent, and whether it must stop."""

from typing import TYPE_CHECKING

from ambit_replay.formats.tape import Cause, Interruption
from ambit_replay.formats.usage import Halt
from ambit_replay.gateway.record.faults import FaultError

if TYPE_CHECKING:
    import asyncio

_REMEDIES: dict[Cause, str] = {
    "bad_key": "Check the key and the base URL, then run the same command to resume.",
    "bad_address": (
        "Check that the server offers this API, and its base URL: OpenAI's ends in /v1, and Anthropic's "
        "does not. Then run the same command to resume."
    ),
    "quota": "Add credit or wait for the quota to renew, then run the same command to resume.",
    "max_cost": "Raise the maximum cost to go on.",
    "unknown_cost": "Give a price for every model, use a server that counts tokens, or drop the limit.",
}


class CostLimit:
    """Changed only on the gateway's loop. Any thread may read `spent` and `halt`."""

    def __init__(self, max_cost: float | None, spent: float) -> None:
        self.max_cost = max_cost
        self.spent = spent
        self.halt: Halt | None = None
        self._reserved: list[float] = []
        self._settled: asyncio.Event | None = None
        self._check()

    async def reserve(self, worst: float) -> None:
        """Wait until the calls in flight could not reach the maximum, so that one at most goes over it."""
        # A plan that calls no model has a purse too, and must not pay for this import.
        import asyncio

        while not self.halt and self._is_promised():
            self._settled = self._settled or asyncio.Event()
            await self._settled.wait()
        if self.halt:
            raise FaultError(self.halt.cause, "The plan has stopped.")
        self._reserved.append(worst)

    def settle(self, worst: float, charged: float) -> None:
        self._reserved.remove(worst)
        self.spent = round(self.spent + charged, 12)
        self._check()
        if self._settled:
            self._settled.set()
            self._settled = None

    def report(self, fault: FaultError) -> None:
        """Stop the plan if every later run would meet the same fault."""
        if fault.cause in _REMEDIES and not self.halt:
            message = f"{Interruption(cause=fault.cause).explanation} {fault.detail}"
            self.halt = Halt(fault.cause, message, _REMEDIES[fault.cause])

    def _is_promised(self) -> bool:
        promised = sum(self._reserved)
        return self.max_cost is not None and promised > 0 and self.spent + promised >= self.max_cost

    def _check(self) -> None:
        if self.max_cost is not None and self.spent >= self.max_cost:
            self.report(FaultError("max_cost", f"It has spent {self.spent:g} of {self.max_cost:g}."))
