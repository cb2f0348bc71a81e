"""All that can be told of one run. All text is raw: escape it for wherever it is shown."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ambit_replay.cases.verify import SealedCase, VerifiedCase
from ambit_replay.formats.document import Archive
from ambit_replay.formats.evidence import Captured, Evidence, Products
from ambit_replay.formats.mirrors import MirrorTape
from ambit_replay.formats.oracle import CriterionResult, Findings, Log
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Run
from ambit_replay.formats.states import State, derive_state
from ambit_replay.formats.tape import TapeMatch
from ambit_replay.oracles.kinds.model_judge import judge_tape, unpacked
from ambit_replay.reports.transcript.conversation import Transcript, read_transcript, shortened
from ambit_replay.reports.transcript.diff import TreeDiff, diff_changes, is_installed
from ambit_replay.results.findings import findings_on
from ambit_replay.results.records import Records
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import Entry
from ambit_replay.trust.encryption import SecretKey

MAX_LOG_BYTES = 16 * 2**20


@dataclass(frozen=True)
class RunDetail:
    """The details of one run.

    `facts` is None for a run that is unsupported. `missing` says what cannot be shown, and why.

    For a replay, `transcript` is the tape that was served, and `tape_match` is how the replay differed.
    """

    case: str
    case_id: str
    candidate: str
    repeat: int
    attempts: int
    state: State
    facts: Run | None = None
    exit_code: int | None = None
    fault: str | None = None
    summary: str | None = None
    decision: str | None = None
    criteria: tuple[CriterionResult, ...] = ()
    set_aside: tuple[str, ...] = ()
    workspace: TreeDiff | None = None
    output: TreeDiff | None = None
    logs: tuple[Log, ...] = ()
    transcript: Transcript | None = None
    judge_transcript: Transcript | None = None
    tape_match: TapeMatch | None = None
    missing: tuple[str, ...] = ()
    # Its state before an amendment replaced its verdict.
    first_state: State | None = None
    # What the mirrors served to the candidate, and to the oracle.
    mirrors: MirrorTape | None = None
    oracle_mirrors: MirrorTape | None = None
    # For a machine case: what changed outside /workspace and /output, and each process left running.
    machine: TreeDiff | None = None
    running: tuple[str, ...] = ()


def detail_run(
    records: Records,
    slot: Slot,
    case: SealedCase | None,
    key: SecretKey | None,
    attempt: int | None = None,
    longest_text: int | None = None,
    base: Iterable[Entry] | None = None,
    image: Iterable[Entry] | None = None,
) -> RunDetail:
    """Gather the details of one run.

    `case` supplies the base to compare with, and `key` opens the findings. Either may be lacking.

    `base` saves reading the whole base: it has at least the entries that the run changed. `image` does
    the same for the root of a machine.
    """
    attempts, candidate = records.attempts.get(slot, []), records.candidate(slot)
    record = records.cases[slot.case_id]
    detail = RunDetail(
        record.name, record.case_id, candidate.name, slot.repeat, len(attempts), records.state(slot)
    )
    if not attempts:
        lacking = ", ".join(candidate.lacks(record.seal.predicate.requires))
        return replace(detail, summary=f"it does not declare {lacking}")
    run = attempts[attempt - 1 if attempt else -1]
    detail = replace(detail, facts=run.predicate)
    if evidence := records.evidence(run):
        if base is None and case and case.task:
            base = archive_entries(case.task.contents.base, case.task.blobs, "The case's base state")
        detail = _with_evidence(detail, evidence, records.folder.blobs, base, longest_text)
        if evidence.products and (machine := evidence.products.machine):
            if image is None and case and case.task and (files := image_of(case.task)):
                image = archive_entries(files, case.task.blobs, "The case's image")
            changes = archive_entries(machine.changes, records.folder.blobs, "The run's machine")
            tree = _shortened(diff_changes(changes, image, is_installed), longest_text)
            detail = replace(detail, machine=tree, running=machine.running)
    else:
        detail = _lacking(detail, "What the run produced is withheld from this copy.")
    if run is not attempts[-1]:
        return replace(detail, state=derive_state(run.predicate.ending, None))
    detail = replace(detail, first_state=records.first_state(slot))
    if findings := findings_on(slot, records, key):
        return _with_findings(detail, findings, longest_text)
    if records.verdict(slot):
        why = "are withheld from this copy" if key else "need the case's key"
        return _lacking(detail, f"The criteria and the oracle's logs {why}.")
    return detail


def image_of(case: VerifiedCase) -> Archive | None:
    """Return the files that a machine starts with, if the case holds them as one archive."""
    lock = case.contents.environment
    return lock.origin.files if case.definition.scope and lock.origin and not lock.built else None


def _lacking(detail: RunDetail, what: str) -> RunDetail:
    return replace(detail, missing=(*detail.missing, what))


def _with_evidence(
    detail: RunDetail, evidence: Evidence, blobs: Blobs, base: Iterable[Entry] | None, longest: int | None
) -> RunDetail:
    detail = replace(
        detail,
        fault=evidence.fault,
        mirrors=evidence.mirrors,
        transcript=read_transcript(evidence.tape, blobs, longest) if evidence.tape else None,
        tape_match=evidence.playback.report if evidence.playback else None,
    )
    return _with_products(detail, evidence.products, blobs, base, longest) if evidence.products else detail


def _with_products(
    detail: RunDetail, products: Products, blobs: Blobs, base: Iterable[Entry] | None, longest: int | None
) -> RunDetail:
    if base is None:
        detail = _lacking(detail, "The case's base is not here, so files are shown whole. Name its --bundle.")
    streams = {"standard output": products.stdout, "standard error": products.stderr}
    trees = (
        diff_changes(archive_entries(products.workspace, blobs, "The run's workspace"), base),
        diff_changes(archive_entries(products.output, blobs, "The run's output folder"), ()),
    )
    workspace, output = (_shortened(tree, longest) for tree in trees)
    return replace(
        detail,
        exit_code=products.exit_code,
        workspace=workspace,
        output=output,
        logs=tuple(_log(name, stream, blobs, longest) for name, stream in streams.items() if stream.size),
    )


def _shortened(tree: TreeDiff, longest: int | None) -> TreeDiff:
    return replace(
        tree, files=tuple(replace(file, diff=shortened(file.diff, longest)) for file in tree.files)
    )


def _log(name: str, stream: Captured, blobs: Blobs, longest: int | None) -> Log:
    kept = bytearray()
    for chunk in blobs.chunks(stream.kept, f"The run's {name}"):
        kept += chunk[: MAX_LOG_BYTES - len(kept)]
    cut = f"\n[cut here, of {stream.size} bytes]" if len(kept) < stream.size else ""
    text = shortened(kept.decode(errors="backslashreplace"), longest) + cut
    return Log(name=name, text=text, size=stream.size)


def _with_findings(detail: RunDetail, findings: Findings, longest: int | None) -> RunDetail:
    if tape := judge_tape(findings):
        with unpacked(tape) as blobs:
            detail = replace(detail, judge_transcript=read_transcript(tape.recording.tape, blobs, longest))
    logs = (log.model_copy(update={"text": shortened(log.text, longest)}) for log in findings.logs)
    return replace(
        detail,
        summary=findings.summary,
        oracle_mirrors=findings.mirrors,
        decision=findings.decision,
        criteria=findings.criteria,
        set_aside=findings.set_aside,
        logs=(*detail.logs, *logs),
    )
