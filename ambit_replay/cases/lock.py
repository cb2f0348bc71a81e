"""`case.lock`: all that was decided for a case, so that its folder gives the same case id anywhere."""

from pathlib import Path
from typing import Literal

from ambit_replay.cases.base import BasePin
from ambit_replay.formats.digests import Digest, Salt
from ambit_replay.formats.document import Document
from ambit_replay.formats.environment import EnvironmentLock, Platform
from ambit_replay.formats.oracle import CheckRecord
from ambit_replay.formats.states import OnLimit
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import read_lock, write_lock

LOCK_FILE = "case.lock"
BUILT_FOLDER = "case.built"
_HEADING = "# Written by ambit-replay. Keep it with the case, and as secret as the oracle.\n"


class TestLists(Document):
    """The tests that an answer must fix, and those that it must not break.

    Derived from the controls. `inputs` is a digest of all that they were derived from.
    """

    inputs: Digest
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    # Seen to pass only at times, and so taken off the lists.
    flaky: tuple[str, ...] = ()


class CaseLock(Document):
    """The contents of `case.lock`."""

    format: Literal["ambit-replay/case-lock/1"] = "ambit-replay/case-lock/1"
    version: Literal[2] = 2
    platform: Platform
    salt: Salt
    # The rule for a case.toml that sets no `on_limit`. Locks of 0.1.0 have none, and so keep their case ids.
    on_limit: OnLimit = "fail"
    base: BasePin | None = None
    check: CheckRecord | None = None
    tests: TestLists | None = None
    environment: EnvironmentLock

    def write(self, case_folder: Path) -> None:
        write_lock(case_folder / LOCK_FILE, _HEADING, self, private=True)


def read_case_lock(case_folder: Path) -> CaseLock | None:
    return read_lock(case_folder / LOCK_FILE, CaseLock)


def built_blobs(case_folder: Path) -> Blobs:
    """Where the parts of an environment that were built, and so cannot be fetched, stay with their lock."""
    return Blobs(case_folder / BUILT_FOLDER)
