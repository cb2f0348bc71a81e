"""The parts of a case's base that its runs changed, so that a large base is not unpacked for every run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from ambit_replay.cases.verify import SealedCase, VerifiedCase
from ambit_replay.formats.document import Archive
from ambit_replay.formats.plan import Slot
from ambit_replay.reports.transcript.diff import MAX_FILE_BYTES, MAX_TOTAL_BYTES, is_installed
from ambit_replay.reports.transcript.run import image_of
from ambit_replay.results.records import Records
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import Entry

_MAX_PATHS = 100_000
# None if the original is not here, or too much of it was changed.
Excerpt = list[Entry] | None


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
        self._held: dict[str, tuple[Excerpt, Excerpt]] = {}

    def of(self, case_id: str) -> tuple[Excerpt, Excerpt]:
        """Return the excerpts of a case's base and of its machine's image."""
        if case_id not in self._held:
            task = case.task if (case := self._cases.get(case_id)) else None
            base = self._read(case_id, task, "/workspace", task.contents.base) if task else None
            image = self._read(case_id, task, "", files) if task and (files := image_of(task)) else None
            self._held = {case_id: (base, image)}
        return self._held[case_id]

    def _read(self, case_id: str, task: VerifiedCase, folder: str, original: Archive) -> Excerpt:
        if (paths := self._changed_paths(case_id, folder)) is None:
            return None
        entries, room = [], MAX_TOTAL_BYTES
        for entry in archive_entries(original, task.blobs, "The case's base state"):
            if entry.path in paths:
                content = b"".join(entry.chunks) if entry.size <= MAX_FILE_BYTES else b""
                if (room := room - len(content)) < 0:
                    return None
                entries.append(replace(entry, chunks=(content,)))
        return entries

    def _changed_paths(self, case_id: str, folder: str) -> set[bytes] | None:
        records, paths = self._records, set[bytes]()
        found = (records.evidence(records.attempts[slot][-1]) for slot in self._slots[case_id])
        archives = {each.products.trees().get(folder) for each in found if each and each.products}
        for changes in filter(None, archives):
            entries = archive_entries(changes, records.folder.blobs, "A run's files")
            shown = (entry.path for entry in entries if folder or not is_installed(entry.path))
            paths.update(islice(shown, _MAX_PATHS + 1))
            if len(paths) > _MAX_PATHS:
                return None
        return paths
