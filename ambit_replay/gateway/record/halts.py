"""The faults that every later run of the same candidate would meet too, and their remedies."""

from ambit_replay.formats.tape import Cause, Interruption
from ambit_replay.formats.usage import Halt

_RESUME = "then run the same command to resume."
_REMEDIES: dict[Cause, str] = {
    "bad_key": f"Check the key and the base URL, {_RESUME}",
    "bad_address": (
        f"Check that the server offers this API, and that only OpenAI's base URL ends in /v1, {_RESUME}"
    ),
    "unknown_model": "Check the model's name, and that the key may use it.",
    "quota": f"Add credit, raise the account's limit or wait for it to renew, {_RESUME}",
    "max_cost": "Raise the maximum cost to go on.",
    "unknown_cost": "Price every model and tier, use a server that counts tokens, or drop the limit.",
}


def halt_for(cause: Cause, detail: str) -> Halt | None:
    """Describe a fault that lasts until the operator acts, or give None for one that may pass."""
    if cause not in _REMEDIES:
        return None
    return Halt(cause, f"{Interruption(cause=cause).explanation} {detail}", _REMEDIES[cause])
