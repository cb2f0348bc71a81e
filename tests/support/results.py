"""Looking inside a result, as its owner."""

from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys, find_cases
from ambit_replay.results.findings import findings_on
from ambit_replay.results.verify import verify_result
from ambit_replay.store.trees.archives import archive_entries


class Opened:
    """A verified result on one case, whose runs are asked for by the candidate's name."""

    def __init__(self, path, owner):
        with CommandContext(owner.options()) as context:
            verifier = context.keyring.verifier()
            self.records = verify_result(path, verifier).records
            self.keys = case_keys(
                self.records, find_cases(self.records, [], verifier, context.home), context.keyring
            )
        self.blobs = self.records.folder.blobs

    def slot(self, name):
        return next(slot for slot, _ in self.records.slots() if self.records.candidate(slot).name == name)

    def state(self, name):
        return self.records.state(self.slot(name))

    def attempts(self, name):
        return [run.predicate for run in self.records.attempts[self.slot(name)]]

    def verdict(self, name):
        return self.records.verdict(self.slot(name)).predicate

    def findings(self, name):
        slot = self.slot(name)
        return findings_on(slot, self.records, self.keys[slot.case_id])

    def products(self, name):
        return self.records.evidence(self.records.last_run(self.slot(name))).products

    def stdout(self, name):
        return self.blobs.path(self.products(name).stdout.kept.digest).read_bytes()

    def changes(self, name):
        """Each changed path, with its kind and its content or target."""
        entries = archive_entries(self.products(name).workspace, self.blobs, "The workspace")
        return {entry.path: (entry.kind.value, entry.target or b"".join(entry.chunks)) for entry in entries}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
