"""Keeps what the mirrors served to an oracle with its verdict, and gives it back for a recheck."""

import threading

from ambit_replay.cases.verify import VerifiedCase
from ambit_replay.distribution.thin_downloads import restore_packages
from ambit_replay.formats.document import Blob
from ambit_replay.formats.mirrors import MirrorTape, OracleDownloads
from ambit_replay.formats.plan import Slot
from ambit_replay.results.findings import findings_on, read_downloads, write_downloads
from ambit_replay.results.records import Records
from ambit_replay.runs.mirror_access import MirrorSource
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.encryption import SecretKey


class VerdictDownloads:
    """The oracles' downloads for the verdicts in `records`. Threads may share it.

    With `recorded`, each verdict rechecks that result's and, but for `--live`, gets only what is taped.
    """

    def __init__(self, records: Records, runtime: Runtime, recorded: Records | None = None) -> None:
        self._records, self._runtime, self._recorded = records, runtime, recorded
        self._lock = threading.Lock()
        # Encryption is random, so this is what stores a case's downloads once for all of its verdicts.
        self._stored: dict[tuple[str, frozenset[Blob]], Blob] = {}

    def source(self, slot: Slot, case: VerifiedCase, key: SecretKey) -> MirrorSource | None:
        """Decrypt the tape of a run's latest verdict, if it has one, for judging the run again."""
        if not case.definition.mirrors:
            return None
        earlier, blobs = self._recorded or self._records, self._runtime.served_files()
        findings, verdict = findings_on(slot, earlier, key), earlier.verdict(slot)
        if not (findings and findings.mirrors and verdict and (stored := verdict.predicate.downloads)):
            return MirrorSource(blobs)
        tape, folder = findings.mirrors, earlier.folder
        with self._lock:
            for files, blob in ((tape.lists(), stored.lists), (tape.packages(), stored.packages)):
                if folder.blobs.has(blob.digest):
                    read_downloads(blob, files, key, folder.blobs, blobs)
                    self._records.folder.blobs.copy_from(folder.blobs, blob, "The oracle's downloads")
                    self._stored[key.recipient, frozenset(files)] = blob
            restore_packages(tape, case, blobs, self._runtime)
        return MirrorSource(
            blobs, tape, air_gapped=self._recorded is not None and not self._runtime.options.live
        )

    def store(self, tape: MirrorTape | None, key: SecretKey) -> OracleDownloads | None:
        """Encrypt the files of a new verdict's tape into the result."""
        if tape is None:
            return None
        return OracleDownloads(
            lists=self._store(tape.lists(), key), packages=self._store(tape.packages(), key)
        )

    def _store(self, files: set[Blob], key: SecretKey) -> Blob:
        blobs: Blobs = self._records.folder.blobs
        with self._lock:
            if (name := (key.recipient, frozenset(files))) not in self._stored:
                self._stored[name] = write_downloads(
                    files, key.recipient, self._runtime.served_files(), blobs
                )
            return self._stored[name]
