"""`claim --check`: working a claim out again from its evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.api.claim import KIT_FILE, REPLAYS_FOLDER
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import (
    CLAIM_FILE,
    ResultSource,
    case_keys,
    is_claim,
    open_bundle_cases,
    open_source,
)
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.claim import Claim, ClaimBody, ClaimedReplay, Suite, Testing, part_of
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES
from ambit_replay.options import Options
from ambit_replay.oracles.kinds.expect.values import differences, shown
from ambit_replay.results.verify_replays import has_no_role
from ambit_replay.results.verify_witness import Witnessing, require_witness
from ambit_replay.store.files import read_piece
from ambit_replay.suites.claim import claim_body, claimed_replay, testing_of
from ambit_replay.suites.claim_text import headline, render_claim
from ambit_replay.suites.score import suites_of
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.verifier import Party, Verifier


@dataclass(frozen=True)
class ClaimCheck:
    """The outcome of checking a claim.

    Returned only if the claim holds. `testing` and `headline` count only trusted replayers.
    """

    folder: Path
    digest: str
    headline: str
    testing: Testing
    trusted: bool
    signers: tuple[Party, ...]
    cases_compared: bool
    claim: ClaimBody
    witness: Witnessing | None = None


def check_claim(
    path: PathLike,
    *,
    kit: PathLike | None = None,
    replays: Paths = (),
    cases: PathLike | None = None,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> ClaimCheck:
    """Verify a claim and recalculate it. Raises `VerificationError` if anything differs.

    Args:
        path: The folder that `claim` wrote.
        kit: The kit or result, if it is not in that folder.
        replays: Folders of other people's replays of the result.
        cases: A bundle sealed from your own import of the suite. Its case ids must match the claim's.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    path = Path(path)
    if not is_claim(path):
        cause = "is not a claim" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}.", "Name the folder that `claim -o` wrote.")
    folder = path if path.is_dir() else path.parent
    with CommandContext(options) as context:
        verifier, piece = (
            context.keyring.verifier(unknown_signer=unknown_signer, afresh=True),
            f"The claim {folder / CLAIM_FILE}",
        )
        raw = read_piece(folder / CLAIM_FILE, "The claim", MAX_ATTESTATION_BYTES)
        signed = verifier.open(raw, piece, Claim, "runner")
        body = signed.predicate.body
        source = _open_evidence(folder, kit, path_list(replays), verifier, context)
        if signed.signer != source.records.plan.signer:
            raise VerificationError(f"{piece} is signed by {signed.signer}, who did not run its result.")
        _require_supported(body, source, context, piece)
        _require_faithful_files(folder, signed.predicate)
        require_witness(source.verified.witness, verifier.policy)
        signers = verifier.parties()
        if cases is not None:
            _require_same_cases(body, Path(cases), context.keyring.verifier(), piece)
        testing = testing_of([claimed_replay(replay, source.records) for replay in source.verified.replays])
        return ClaimCheck(
            folder=folder,
            digest=signed.digest,
            headline=headline(body.model_copy(update={"testing": testing})),
            testing=testing,
            trusted=all(party.trusted for party in signers),
            signers=signers,
            cases_compared=cases is not None,
            claim=body,
            witness=source.verified.witness,
        )


def _open_evidence(
    folder: Path, kit: PathLike | None, replays: Sequence[Path], verifier: Verifier, context: CommandContext
) -> ResultSource:
    if kit is None and not (folder / KIT_FILE).is_file():
        raise VerificationError(
            f"The claim's evidence is missing: there is no {folder / KIT_FILE}.",
            "Ask the claimant for the kit, and name it with --kit.",
        )
    beside = sorted((folder / REPLAYS_FOLDER).glob("[!.]*"))
    return open_source(Path(kit or folder / KIT_FILE), verifier, context.home, replays=[*beside, *replays])


def _require_supported(said: ClaimBody, source: ResultSource, context: CommandContext, piece: str) -> None:
    records, recomputed = source.records, _recomputed(said, source, context, piece)
    for place, wanted, given in differences(recomputed.to_json(), said.to_json()):
        doubted = sorted(
            {records.cases[slot.case_id].name for slot, _ in records.slots() if records.doubts(slot)}
        )
        raise VerificationError(
            f"{piece} gives {place} as {shown(given)}, but its evidence gives {shown(wanted)}.",
            f"A hold or a leak, perhaps later than the claim, leaves the runs of {doubted[0]} undecided."
            if doubted
            else "",
        )


def _recomputed(said: ClaimBody, source: ResultSource, context: CommandContext, piece: str) -> ClaimBody:
    records = source.records
    planned = {each.digest: each for each in records.plan.predicate.candidates}
    if said.result != source.verified.result.digest:
        raise VerificationError(
            f"{piece} is about another result, {said.result}.", "Name the claim's own kit."
        )
    if said.implementation.digest not in planned or said.suite not in suites_of(records):
        raise VerificationError(f"{piece} names a candidate or a suite that its result does not have.")
    replays = list(_cited_replays(said, source, context.keyring.policy(), piece))
    candidate = planned[said.implementation.digest]
    return claim_body(
        source.verified, candidate, said.suite, replays, case_keys(records, {}, context.keyring)
    )


def _cited_replays(
    said: ClaimBody, source: ResultSource, policy: TrustPolicy, piece: str
) -> Iterator[ClaimedReplay]:
    """Check and yield the replays that a claim cites.

    Whom the claimant trusted is their own word, but no trust makes a party to the result independent.
    """
    found = {
        replay.countersignature.digest: claimed_replay(replay, source.records)
        for replay in source.verified.replays
    }
    for cited in said.replays:
        if cited.countersignature not in found:
            raise VerificationError(
                f"{piece} cites a replay by {cited.signer} that is missing.", "Name it with --replay."
            )
        replay = found.pop(cited.countersignature)
        if cited.independent and not has_no_role(replay.signer, source.records, policy):
            raise VerificationError(
                f"{piece} calls the replay by {replay.signer} independent, but that signer has a role in "
                "its result.",
                "Keys that have the same name in a trust file count as one signer.",
            )
        yield replay.model_copy(update={"independent": cited.independent})


def _require_faithful_files(folder: Path, signed: Claim) -> None:
    """Check that a claim's readable files match its signed one.

    People read these and not the signed file. A checkout may have changed their line endings.
    """
    for name, text in render_claim(signed).items():
        held = read_piece(folder / name, f"The claim's {name}", MAX_DOCUMENT_BYTES)
        if held.decode("utf-8-sig", errors="replace").replace("\r\n", "\n") != text:
            raise VerificationError(
                f"{folder / name} does not say what the signed claim says.", "Get a fresh copy."
            )


def _require_same_cases(body: ClaimBody, bundle: Path, verifier: Verifier, piece: str) -> None:
    """Check that a claim's cases are those of the user's own bundle.

    A case id covers no name or tag, so those are compared too. The bundle may hold other suites.
    """
    remedy = "Check that you imported the same revision of the suite. If you did, the claimant changed it."
    own: dict[str, tuple[str, str]] = {}
    for sealed in open_bundle_cases(bundle, verifier):
        tags = sealed.require_task().contents.tags
        suite = Suite.from_tags(tags)
        if suite.name != body.suite.name:
            continue
        own[sealed.case_id] = sealed.seal.predicate.label, part_of(tags)
        if suite.specification not in (None, body.suite.specification) and body.suite.specification:
            raise VerificationError(
                f"{piece} names the specification {shown(body.suite.specification)}, but {bundle} is for "
                f"{shown(suite.specification)}.",
                remedy,
            )
    for case in body.cases:
        if own.get(case.case_id) != (case.name, case.part):
            raise VerificationError(
                f"{piece} has a case {case.name} of {body.suite.name} that is not the one in {bundle}.",
                remedy,
            )
    if len(own) != (size := body.suite.size or len(body.cases)):
        raise VerificationError(f"{piece} gives its suite {size} cases, but {bundle} has {len(own)}.", remedy)
