"""The parts of a case's base that its runs changed, so that a large base is not unpacked for every run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from ambit_replay.cases.verify import SealedCase
from ambit_replay.formats.plan import Slot
from ambit_replay.reports.transcript.diff import MAX_FILE_BYTES, MAX_TOTAL_BYTES
from ambit_replay.results.records import Records
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import Entry

_MAX_PATHS = 100_000


class BaseExcerpts:
    """The parts of each case's base that a report's diffs need.

    It holds one case's at a time, so ask case by case.
    """

    def __init__(self, records: Records, cases: Mapping[str, SealedCase]) -> None:
        self._records = records
        self._cases = cases
        self._slots: dict[str, list[Slot]] = defaultdict(list)
        for slot in records.attempts:
            self._slots[slot.case_id].append(slot)
        self._held: dict[str, list[Entry] | None] = {}

    def of(self, case_id: str) -> list[Entry] | None:
        """Return a case's excerpt, or None if its base is not here or too much of it was changed."""
        if case_id not in self._held:
            self._held = {case_id: self._read(case_id)}
        return self._held[case_id]

    def _read(self, case_id: str) -> list[Entry] | None:
        task = case.task if (case := self._cases.get(case_id)) else None
        if task is None or (paths := self._changed_paths(case_id)) is None:
            return None
        entries, room = [], MAX_TOTAL_BYTES
        for entry in archive_entries(task.contents.base, task.blobs, "The case's base state"):
            if entry.path in paths:
                content = b"".join(entry.chunks) if entry.size <= MAX_FILE_BYTES else b""
                if (room := room - len(content)) < 0:
                    return None
                entries.append(replace(entry, chunks=(content,)))
        return entries

    def _changed_paths(self, case_id: str) -> set[bytes] | None:
        records, paths = self._records, set[bytes]()
        found = (records.evidence(records.attempts[slot][-1]) for slot in self._slots[case_id])
        for workspace in {each.products.workspace for each in found if each and each.products}:
            entries = archive_entries(workspace, records.folder.blobs, "A run's workspace")
            paths.update(entry.path for entry in islice(entries, _MAX_PATHS + 1))
            if len(paths) > _MAX_PATHS:
                return None
        return paths
