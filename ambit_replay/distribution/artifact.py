"""Chooses what is sent when a bundle or a result is published.

It works from verified pieces and never from a folder's listing, so no stray file can get out.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ambit_replay.cases.bundle import Bundle
from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.verify import DOCUMENT_TYPE, SealedCase
from ambit_replay.formats.case import Exposure
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import Blob
from ambit_replay.formats.result import Result, Withheld
from ambit_replay.formats.statement import Predicate
from ambit_replay.formats.status import Status
from ambit_replay.results.folder import SUFFIX, Subfolder
from ambit_replay.results.records import Records
from ambit_replay.results.verify import VerifiedResult
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.oci.layout import TITLE_ANNOTATION, Descriptor
from ambit_replay.store.trees.archives import EMPTY_TREE
from ambit_replay.trust.attestation import MEDIA_TYPE, Attestation

Kind = Literal["bundle", "result", "replay"]
ARTIFACT_TYPES: dict[Kind, str] = {
    "bundle": "application/vnd.ambit-replay.bundle.v1",
    "result": "application/vnd.ambit-replay.result.v1",
    "replay": "application/vnd.ambit-replay.replay.v1",
}
BLOB_TYPE = "application/octet-stream"
WITHHELD_FILE = "withheld.json"


@dataclass(frozen=True)
class Audience:
    """Who will receive a published copy, which decides what is withheld.

    `private` gets everything. `outputs` adds what runs on hidden-oracle cases produced.
    """

    private: bool = False
    outputs: bool = False

    def sees(self, status: Status) -> Exposure:
        return "public" if self.private or status.key else status.seal.exposure


@dataclass(frozen=True)
class Artifact:
    """The files of a bundle, result or replay that are to be sent.

    The first layer is the head: a bundle's index, or a result.
    """

    kind: Kind
    layers: tuple[Descriptor, ...]
    # Where each layer's bytes are: here, or else in `blobs`.
    inline: Mapping[str, bytes]
    blobs: Blobs
    # The heads that it supersedes.
    earlier: frozenset[str]
    # The blobs that its statements name and it leaves out, and the same in words.
    left_out: frozenset[str]
    withheld: tuple[str, ...]
    # For a replay: the result that it is of, and its countersignature.
    of_result: str = ""
    countersignature: str = ""

    @property
    def head(self) -> str:
        return self.layers[0].digest


def bundle_artifact(bundle: Bundle, audience: Audience) -> Artifact:
    """Choose the parts of a bundle that this audience may have."""
    cases = [_shown(case, audience) for case in bundle.cases]
    left_out, withheld = set(), []
    for case in cases:
        seal = case.seal.predicate
        if case.task is None:
            left_out.add(seal.case_id)
            withheld.append(f"the name, base and input of {seal.label}")
        if not case.has_vault:
            left_out.add(seal.vault.digest)
            withheld.append(f"the oracle, controls and provenance of {seal.label}")
    # Earlier versions are there for the holders of grants. They may hold what their author has since removed.
    earlier = bundle.earlier if audience.private else ()
    if bundle.earlier and not audience.private:
        left_out.update(case.seal.predicate.vault.digest for case in bundle.earlier)
        withheld.append("the earlier versions of its cases")
    return Artifact(
        kind="bundle",
        layers=tuple(dataclasses.replace(bundle, cases=tuple(cases), earlier=earlier).layers()),
        inline={},
        blobs=bundle.cases[0].blobs,
        earlier=frozenset(bundle.index.predicate.history),
        left_out=frozenset(left_out),
        withheld=tuple(withheld),
    )


def _shown(case: SealedCase, audience: Audience) -> SealedCase:
    exposure = audience.sees(case.status)
    if exposure == "public":
        return case
    # Not even the ciphertext goes: one key lost years later would open it.
    task = case.task if exposure == "hidden-oracle" else None
    return dataclasses.replace(case, task=task, has_vault=False, grants=())


def shared_with_protected(
    cases: Sequence[SealedCase], audience: Audience
) -> Iterator[tuple[SealedCase, SealedCase, list[str]]]:
    """Each protected case that has parts in common with a case whose task would go out, and which parts."""
    shown: dict[tuple[str, ...], SealedCase] = {}
    hidden = []
    for case in cases:
        if case.task is None:
            continue
        base, given = case.task.definition.base, case.task.definition.input
        if audience.sees(case.status) != "protected":
            shown.update(dict.fromkeys([(base, given), (base,), (given,)], case))
        elif case.status.leaked_at is None:
            hidden.append((case, {"base": base, "input": given}))
    for case, trees in hidden:
        own = {part: tree for part, tree in trees.items() if tree != EMPTY_TREE}
        if own and (twin := shown.get(tuple(trees.values()))):
            yield case, twin, list(trees)
        else:
            yield from ((case, shown[tree,], [part]) for part, tree in own.items() if (tree,) in shown)


def result_artifact(verified: VerifiedResult, audience: Audience) -> Artifact:
    """Choose the parts of a result that this audience may have."""
    records, countersignature = verified.records, verified.countersignature
    withheld = _withheld(records, audience)
    files = {f"result{SUFFIX}": verified.result.raw, f"plan{SUFFIX}": records.plan.raw}
    if countersignature:
        files[f"countersignature{SUFFIX}"] = countersignature.raw
    for shelf, statements in _shelves(records, records.superseded).items():
        files |= {f"{shelf}/{to_hex(each.digest)}{SUFFIX}": each.raw for each in statements}
    if withheld != Withheld():
        files[WITHHELD_FILE] = withheld.to_bytes()
    layers = [_file_layer(title, data) for title, data in files.items()]
    kept: set[Blob] = set()
    left_out: set[Blob] = set()
    for blob, is_withheld in _blobs(records, withheld):
        (left_out if is_withheld else kept).add(blob)
    layers += (Descriptor.of(blob, BLOB_TYPE) for blob in sorted(kept, key=lambda blob: blob.digest))
    return Artifact(
        kind="replay" if countersignature else "result",
        layers=tuple(layers),
        inline={digest_of(data): data for data in files.values()},
        blobs=records.folder.blobs,
        earlier=frozenset(each.digest for each in records.superseded),
        left_out=frozenset(blob.digest for blob in left_out - kept),
        withheld=tuple(_in_words(records, withheld)),
        of_result=countersignature.predicate.result if countersignature else "",
        countersignature=countersignature.digest if countersignature else "",
    )


def _withheld(records: Records, audience: Audience) -> Withheld:
    """Decide which parts of a result to withhold.

    An answer that passes gives away an oracle, and a candidate may be one written for the case.
    """
    seen = {case_id: audience.sees(case.status) for case_id, case in records.cases.items()}
    closed = {case_id for case_id, exposure in seen.items() if exposure != "public"}
    unseen = {case_id for case_id in closed if not (audience.outputs and seen[case_id] == "hidden-oracle")}
    return Withheld(
        evidence=tuple(sorted(unseen.union(records.withheld.evidence))),
        findings=tuple(sorted(closed.union(records.withheld.findings))),
        candidates=bool(unseen) or records.withheld.candidates,
    )


def _shelves(
    records: Records, earlier: Iterable[Attestation[Result]]
) -> dict[Subfolder, Iterable[Attestation[Predicate]]]:
    custody: list[Attestation[Predicate]] = []
    for case in records.case_versions():
        planned_seal = None if case.amendment else case.seal
        custody += filter(None, (planned_seal, case.index, *case.grants, *case.notices))
    return {
        "cases": sorted(custody, key=lambda each: each.digest),
        "amendments": records.amendments(),
        "extended": records.extended,
        "runs": records.all_attempts(),
        "verdicts": (verdict for chain in records.verdicts.values() for verdict in chain),
        "superseded": earlier,
        "witness": [*sorted(records.receipts.values(), key=lambda each: each.digest), *records.closings],
    }


def _blobs(records: Records, withheld: Withheld) -> Iterator[tuple[Blob, bool]]:
    """Each blob that the statements lead to, and whether it is withheld."""
    no_evidence, no_findings = set(withheld.evidence), set(withheld.findings)
    for case_id, case in records.cases.items():
        for seal in (version.seal.predicate for version in case.versions()):
            yield seal.contents, case_id in no_evidence
            if case.amendment:
                yield seal.definition, case_id in no_evidence
    yield from ((amendment.predicate.seal, False) for amendment in records.amendments())
    for result in filter(None, (records.result, *records.superseded)):
        yield from ((page, False) for page in result.predicate.pages or ())
    for planned in records.plan.predicate.candidates:
        yield planned.package, withheld.candidates
        if not withheld.candidates:
            archives = open_candidate(planned, records.folder.blobs).package.archives()
            yield from ((archive.blob, False) for archive in archives)
    for run in records.all_attempts():
        case_id = run.predicate.slot.case_id
        yield run.predicate.evidence, case_id in no_evidence
        if case_id not in no_evidence and (evidence := records.evidence(run)):
            yield from ((blob, False) for blob in evidence.blobs().values())
            yield from ((archive.blob, False) for archive in evidence.archives().values())
        for verdict in records.verdicts.get(run.digest, ()):
            stored = verdict.predicate.downloads
            for blob in (verdict.predicate.findings, *((stored.lists, stored.packages) if stored else ())):
                yield blob, case_id in no_findings


def _file_layer(title: str, data: bytes) -> Descriptor:
    return Descriptor(
        media_type=DOCUMENT_TYPE if title == WITHHELD_FILE else MEDIA_TYPE,
        digest=digest_of(data),
        size=len(data),
        annotations={TITLE_ANNOTATION: title},
    )


def _in_words(records: Records, withheld: Withheld) -> Iterator[str]:
    labels = {case_id: case.seal.predicate.label for case_id, case in records.cases.items()}
    yield from (f"what the runs on {labels[each]} produced" for each in withheld.evidence if each in labels)
    yield from (
        f"the per-criterion findings on {labels[each]}" for each in withheld.findings if each in labels
    )
    if withheld.candidates:
        yield "the candidates' files"
