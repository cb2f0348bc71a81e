"""The failures that a user can meet. Each says what went wrong and what to do about it."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class AmbitReplayError(Exception):
    """A failure with a cause (the message) and, where one is known, a remedy."""

    exit_code: ClassVar[int]

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy


class InputError(AmbitReplayError):
    """A file or an argument that the user gave cannot be used."""

    exit_code = 2


class VerificationError(AmbitReplayError):
    """Something signed or content-addressed is changed, missing or from an untrusted signer."""

    exit_code = 3


class MachineError(AmbitReplayError):
    """This machine cannot do the work: no sandbox, no network, a full disk."""

    exit_code = 4

    @classmethod
    def from_os_error(cls, error: OSError) -> "MachineError":
        place = f" ({os.fsdecode(error.filename)})" if isinstance(error.filename, str | bytes) else ""
        return cls(
            f"{error.strerror or error}{place}.",
            "Check the path, its permissions and the free space there, then repeat the command.",
        )


def try_each(items: Iterable[T], work: Callable[[T], R], name_of: Callable[[T], object] = str) -> list[R]:
    """Return `work(item)` for every item, or raise one error that names all the items that failed.

    A `MachineError` stops at once, since the remaining items would probably meet it too. The combined
    error has the highest exit code among the failures.
    """
    items = list(items)
    results: list[R] = []
    failures: list[AmbitReplayError] = []
    for item in items:
        try:
            results.append(work(item))
        except AmbitReplayError as error:
            name = str(name_of(item))
            if len(items) > 1 and name not in error.message:
                error.message = f"{name}: {error.message}"
                error.args = (error.message,)
            failures.append(error)
            if isinstance(error, MachineError):
                break
    if failures:
        raise _combined(failures, len(items))
    return results


def _combined(errors: Sequence[AmbitReplayError], total: int) -> AmbitReplayError:
    """Join errors into one. A remedy that they all share is given once."""
    if len(errors) == 1:
        return errors[0]
    shared = errors[0].remedy if len({error.remedy for error in errors}) == 1 else ""
    lines = [error.message if shared else f"{error.message}\n    {error.remedy}".strip() for error in errors]
    worst = max(errors, key=lambda error: error.exit_code)
    kind = next(each for each in (MachineError, VerificationError, InputError) if isinstance(worst, each))
    return kind("\n  ".join([f"{len(errors)} of {total} failed:", *lines]), shared)
