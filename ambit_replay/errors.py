"""The failures that a user can meet. Each says what went wrong and what to do about it."""

import os
from typing import ClassVar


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
