"""Finds the packages of a result that a kit must not hold, because their licences forbid passing them on."""

from collections.abc import Mapping
from dataclasses import dataclass

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.verify import SealedCase
from ambit_replay.formats.environment import CondaPackage, EnvironmentLock, IndexFile
from ambit_replay.results.records import Records
from ambit_replay.store.blobs import Blobs

# Both carry the Claude Code program. The first one's metadata says MIT, which covers only its Python code.
KNOWN_FETCH_ONLY = ("claude-agent-sdk", "claude-code")

Package = CondaPackage | IndexFile


@dataclass(frozen=True)
class UsedEnvironment:
    """The environment of a case or a candidate.

    With no `fetch_only` package, a kit holds its root. Otherwise a kit holds the packages that are
    `passed_on`, and a replay fetches the others by hash and builds the root.
    """

    lock: EnvironmentLock
    blobs: Blobs
    fetch_only: tuple[Package, ...]

    @property
    def passed_on(self) -> list[Package]:
        return [package for package in self.lock.downloads() if package not in self.fetch_only]


def used_environments(records: Records, cases: Mapping[str, SealedCase]) -> list[UsedEnvironment]:
    """Every environment of a result. What one candidate declares `fetch_only` is so in all of them."""
    locks = [(case.require_task().contents.environment, case.blobs) for case in cases.values()]
    names = set(KNOWN_FETCH_ONLY)
    for planned in () if records.withheld.candidates else records.plan.predicate.candidates:
        package = open_candidate(planned, records.folder.blobs).package
        names.update(package.fetch_only or ())
        if package.environment:
            locks.append((package.environment, records.folder.blobs))
    return [UsedEnvironment(lock, blobs, lock.downloads_named(names)) for lock, blobs in locks]
