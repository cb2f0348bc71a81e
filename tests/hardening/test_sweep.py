"""Random changes to real bundles, results, kits and tapes. `SWEEP_CHANGES` and `SWEEP_SEED` choose them."""

import contextlib
import os
import random
import shutil
import time
from collections import Counter
from pathlib import PurePath
from types import SimpleNamespace

import pytest
import zstandard

import ambit_replay
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import entries_of
from ambit_replay.store.trees.entries import Entry, Kind, file_entry, order_key
from ambit_replay.store.trees.tar import tar_chunks
from ambit_replay.trust import attestation
from tests.hardening.changes import KINDS, KIT_MARK, Change, packed, unpacked
from tests.hardening.meaning import Meaning
from tests.machines.cases import SERVES, write_machine_case
from tests.models.callers import write_caller
from tests.support.cases import write_candidate, write_case
from tests.support.model_server import ModelServer, Say
from tests.support.people import Person
from tests.support.results import Opened, snapshot
from tests.support.sigstore import ISSUER, PERSON, Sigstore

CHANGES = int(os.environ.get("SWEEP_CHANGES", 200))
SEED = os.environ.get("SWEEP_SEED", "1")
# What is changed: the original, the other that gives pieces to splice, and a share of the changes.
TARGETS = {
    "bundle": ("bundle", "other-bundle", 0.2),
    "public bundle": ("public-bundle", "bundle-of-strangers", 0.1),
    "result": ("result", "other-result", 0.3),
    "public result": ("public-result", "other-result", 0.1),
    "kit": ("kit", "other-kit", 0.15),
    "kit's bytes": ("kit", "other-kit", 0.05),
    "amended and extended result": ("grown", "other-grown", 0.3),
    "public copy of that": ("public-grown", "other-grown", 0.1),
    "kit of that": ("grown-kit", "other-kit", 0.1),
    "bundle with an earlier version": ("grown-bundle", "other-bundle", 0.1),
    "result on a machine": ("machine-result", "other-machine-result", 0.15),
    "tape": ("result", "other-result", 0.1),
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Two of each thing, by the same signers, with every kind of statement and every way to sign."""
    folder = tmp_path_factory.mktemp("world")
    names = ("author", "runner", "judge", "replayer", "auditor")
    author, runner, judge, replayer, auditor = (Person(folder, name) for name in names)
    bundle, result, other = folder / "bundle", folder / "result", folder / "other-result"
    cases = [
        write_case(folder / name, top=f'exposure = "{exposure}"', files={"input/task.md": f"Greet {name}."})
        for name, exposure in (("secret", "protected"), ("open", "public"))
    ]
    caller = write_caller(folder / "caller", 'ask("Are you there?"); greet(ask("Greet me."))')
    idle = write_candidate(folder / "idle", "echo idle")
    with (
        pytest.MonkeyPatch.context() as patch,
        Sigstore(tmp_path_factory.mktemp("sigstore")) as sigstore,
        ModelServer(lambda _: Say("hello")) as model,
    ):
        # Looking for this machine's own identity could ask a cloud's metadata service.
        patch.setattr("sigstore.oidc.detect_credential", lambda: None)
        patch.setenv("AMBIT_REPLAY_TIMESTAMP", sigstore.timestamp_url)
        assert runner.key.exists()
        runner("key", "rotate")
        trust = [
            word for each in (author.key, runner.key, judge.key, sigstore.root) for word in ("--trust", each)
        ]
        author("seal", *cases, "-o", bundle)
        author("grant", bundle, "--to", judge.key)
        author("retire", bundle, "--case", "open")
        for output, flags in ((result, ("-c", caller, "-c", idle)), (other, ("-c", caller))):
            runner("run", bundle, *flags, "-o", output, "--live", *trust, code=None, **model.variables)
        author("hold", bundle, "--case", "open")
        for output in (result, other):
            judge("judge", output, "--bundle", bundle, *trust, code=None)
        for each in (runner, judge):
            author("trust", "add", each.key)
        # On the case with no hold, which a ruling would name.
        records = Opened(result, author).records
        slot = next(slot for slot in records.attempts if records.describe(slot) == "idle on secret")
        run = records.last_run(slot).digest[7:19]
        author(
            "adjudicate", result, run, "--rule", "violation", "--reason", "It did nothing.", *trust, code=None
        )
        for output in (result, other):
            replay = ("replay", output, "--bundle", bundle, "-o", output / "replays/theirs", "--sample", 1)
            replayer(*replay, *trust, code=None, **sigstore.signing_as())
            assert (output / "replays/theirs/countersignature.sigstore.json").exists()
    (folder / "trust.toml").write_text(
        f'[[signer]]\nname = "ada"\nidentity = "{PERSON}"\nissuer = "{ISSUER}"\nroles = ["replayer"]\n'
    )
    trust += ["--trust", folder / "trust.toml"]
    for output, kit in ((result, "kit"), (other, "other-kit")):
        author("export", output, "--thin", "-o", folder / kit, *trust)
    for each in (bundle, result):
        author("publish", each, folder / f"public-{each.name}", *trust)
    (cases[0] / "input/task.md").write_text("Greet the world.\n")
    author("seal", *cases, "-o", folder / "other-bundle")
    runner("seal", *cases, "-o", folder / "bundle-of-strangers")
    _second_day(folder, author, runner, judge, idle, trust)
    return SimpleNamespace(folder=folder, options=auditor.options(trust=trust[1::2]))


@pytest.fixture(scope="module")
def machine_results(world, machines_work):
    folder, author = world.folder, Person(world.folder, "author")
    case = write_machine_case(folder / "machine", "true")
    for name in ("machine-result", "other-machine-result"):
        author(
            "run", case, "-c", write_candidate(folder / "root", f"{SERVES}touch /{name}"), "-o", folder / name
        )


def _second_day(folder, author, runner, judge, candidate, trust):
    """Two results whose one oracle is corrected, and which then gain a case and a repeat."""
    bundle, results = folder / "grown-bundle", (folder / "grown", folder / "other-grown")
    strict = write_case(folder / "strict")
    author("seal", strict, "-o", bundle)
    for result in results:
        runner("run", bundle, "-c", candidate, "-o", result, *trust, code=5)
        author("judge", result, *trust, code=1)
    (strict / "oracle/check.sh").write_text("true\n")
    author("seal", strict, write_case(folder / "added", top='exposure = "public"'), "-o", bundle)
    author("grant", bundle, "--to", judge.key)
    for result in results:
        author("judge", result, "--bundle", bundle, "--amend", "Nothing need be done.", *trust)
        runner("run", bundle, "-o", result, "--extend", "--repeat", 2, *trust, code=1)
    author("export", results[0], "--thin", "-o", folder / "grown-kit", *trust)
    author("publish", results[0], folder / "public-grown", *trust)


@pytest.fixture(autouse=True)
def _each_signature_checked_once(monkeypatch):
    """Under the same roots the same bytes get the same answer, and most statements are never changed."""
    check, held = attestation._check_signature, {}

    def remembering(raw, piece, expected, roots):
        if (raw, expected) not in held:
            held[raw, expected] = check(raw, piece, expected, roots)
        return held[raw, expected]

    monkeypatch.setattr(attestation, "_check_signature", remembering)


class Copy:
    """A copy of one target on disk, which can be given other contents."""

    def __init__(self, world, target, path):
        original, donor, _ = TARGETS[target]
        self.path, self._target, self._options = path, target, world.options
        self.files, self.donor = self._read(world.folder / original), self._read(world.folder / donor)
        if target == "tape":
            self.donor = {name: self.donor[name] for name in _tapes(self.donor)}
        self.names = _tapes(self.files) if target == "tape" else sorted(self.files)
        self._written = {}
        self._write(self.files)
        self.meaning = Meaning.of(ambit_replay.verify(path, options=self._options), self._options)

    def outcome_of(self, files):
        self._write(files)
        try:
            report = ambit_replay.verify(self.path, options=self._options)
        except (ambit_replay.VerificationError, ambit_replay.InputError):
            return "refused"
        return Meaning.of(report, self._options).compared_with(self.meaning)

    def _read(self, path):
        if self._target == "kit's bytes":
            return {"kit": path.read_bytes()}
        if self._target in ("kit", "kit of that"):
            entries = entries_of([unpacked(path.read_bytes())], "The kit")
            return {each.path.decode(): b"".join(each.chunks) for each in entries if each.kind is Kind.FILE}
        return {str(each.relative_to(path)): data for each, data in sorted(snapshot(path).items())}

    def _write(self, files):
        if self._target == "kit's bytes":
            self.path.write_bytes(files["kit"])
        elif self._target in ("kit", "kit of that"):
            entries = [file_entry(name.encode(), data) for name, data in files.items()]
            folders = {folder for name in files for folder in PurePath(name).parents[:-1]}
            entries += (Entry(bytes(folder), Kind.FOLDER) for folder in folders)
            entries.sort(key=lambda entry: order_key(entry.path))
            self.path.write_bytes(KIT_MARK + packed(b"".join(tar_chunks(entries))))
        else:
            self._write_folder(files)

    def _write_folder(self, files):
        for name in self._written.keys() - files.keys():
            (self.path / name).unlink()
            with contextlib.suppress(OSError):
                os.removedirs((self.path / name).parent)
        for name, data in files.items() - self._written.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(data)
        self._written = files


def _tapes(files):
    compressed = (name for name, data in files.items() if data.startswith(zstandard.FRAME_HEADER))
    return [name for name in compressed if b'"apis":[' in unpacked(files[name])]


def changed_copies(copy, target, count):
    for number in range(count):
        chance, kind, files = (
            random.Random(f"{SEED} {target} {number}"),
            KINDS[number % len(KINDS)],
            copy.files,
        )
        while files == copy.files:
            change = Change(chance, copy.files, copy.donor, copy.names)
            files = change.apply(kind)
        yield kind, change.name, files


@pytest.mark.timeout(600 + CHANGES // 5)
@pytest.mark.parametrize("target", TARGETS)
def test_every_change_is_refused_or_alters_no_meaning(world, tmp_path, target, request):
    if "machine" in target:
        request.getfixturevalue("machine_results")
    copy, outcomes, findings, slowest = Copy(world, target, tmp_path / "copy"), Counter(), [], 0
    for kind, name, files in changed_copies(copy, target, round(CHANGES * TARGETS[target][2])):
        started = time.process_time()
        try:
            outcomes[kind, copy.outcome_of(files)] += 1
        # A panic in a library's Rust is not an Exception.
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | pytest.fail.Exception):
                raise
            # The keys are new in each sweep, so the seed alone would not bring these bytes back.
            kept = tmp_path / f"finding-{len(findings)}"
            (shutil.copytree if copy.path.is_dir() else shutil.copy)(copy.path, kept)
            findings.append(f"{kind} in {name}, kept as {kept}: {error!r:.300}")
        slowest = max(slowest, time.process_time() - started)
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{target}\t{kind}\t{outcome}\t{count}")
    print(f"{target}: the slowest took {slowest:.2f} s")
    assert not findings, "\n".join(findings)


def test_the_sweep_notices_a_check_that_is_gone(world, tmp_path, monkeypatch):
    copy = Copy(world, "result", tmp_path / "copy")
    output = next(name for name, data in copy.files.items() if data == b"idle\n" and "replays" not in name)
    forged = {**copy.files, output: b"busy\n"}
    assert copy.outcome_of(forged) == "refused"
    monkeypatch.setattr(Blobs, "check", lambda *_: None)
    with pytest.raises(AssertionError, match="it gained"):
        copy.outcome_of(forged)


@pytest.mark.parametrize("target", ["amended and extended result", "public copy of that", "kit of that"])
@pytest.mark.parametrize("subfolder", ["amendments", "extended"])
def test_an_amendment_or_an_extended_plan_cannot_be_removed(world, tmp_path, target, subfolder):
    copy = Copy(world, target, tmp_path / "copy")
    kept = {name: data for name, data in copy.files.items() if subfolder not in PurePath(name).parts}
    assert len(kept) == len(copy.files) - 1
    assert copy.outcome_of(kept) == "refused"
