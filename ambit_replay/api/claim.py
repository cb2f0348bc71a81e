"""`claim`: writing a signed conformance claim."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.api.export import export
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import CLAIM_FILE, case_keys, open_source
from ambit_replay.errors import InputError
from ambit_replay.formats.claim import Claim, ClaimBody
from ambit_replay.formats.document import now
from ambit_replay.formats.plan import PlannedCandidate
from ambit_replay.options import Options
from ambit_replay.results.records import Records
from ambit_replay.store.config_files import unknown_name
from ambit_replay.store.files import atomic_folder, require_vacant
from ambit_replay.suites.claim import claim_body, claimed_replay, is_public
from ambit_replay.suites.claim_text import headline, render_claim
from ambit_replay.suites.score import choose_suite
from ambit_replay.trust.attestation import sign

KIT_FILE = "evidence.kit"
REPLAYS_FOLDER = "replays"


@dataclass(frozen=True)
class ClaimReport:
    """What `claim` wrote.

    There is no `kit` unless every case is public, since it would give the others away.
    """

    folder: Path
    headline: str
    kit: Path | None
    claim: ClaimBody


def claim(
    result: PathLike,
    output: PathLike,
    *,
    candidate: str | None = None,
    suite: str | None = None,
    replays: Paths = (),
    bundles: Paths = (),
    air_gapped: bool = False,
    options: Options | None = None,
) -> ClaimReport:
    """Write a signed conformance claim, with readable copies and a kit as evidence.

    Args:
        result: A result that you ran.
        output: A new or empty folder to write to.
        candidate: The candidate's name, if the result has several.
        suite: The suite's name, if the result has several.
        replays: Folders of other people's replays of the result.
        bundles: Where to find the cases, if they are not in your store.
        air_gapped: Include the environments in the kit.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    result, output, replays = Path(result), Path(output), path_list(replays)
    with CommandContext(options) as context:
        require_vacant(output, "empty")
        source = open_source(result, context.keyring.verifier(), context.home, replays=replays)
        records, identity = source.records, context.keyring.identity()
        if records.plan.signer != identity.signer:
            raise InputError(
                f"Only the runner of {result}, {records.plan.signer}, can make a claim from it.",
                "Use the home that ran it. To vouch for someone else's result, replay it.",
            )
        body = claim_body(
            source.verified,
            _choose_candidate(records, candidate),
            choose_suite(records, suite),
            [claimed_replay(replay, source.records) for replay in source.verified.replays],
            case_keys(records, {}, context.keyring),
        )
        signed = sign(Claim(signed_at=now(), body=body), identity)
        publishable = all(map(is_public, records.cases.values()))
        others = [each.name for each in records.plan.predicate.candidates if each.name != candidate]
        if publishable and candidate and others:
            context.say(
                f"The claim's kit also holds the files of {', '.join(others)}, since a replay checks the "
                "whole result. To keep them private, claim from a result with one candidate."
            )
        with atomic_folder(output) as staged:
            (staged / CLAIM_FILE).write_bytes(signed.raw)
            for name, text in render_claim(signed.predicate).items():
                (staged / name).write_bytes(text.encode())
            if publishable:
                export(result, staged / KIT_FILE, bundles=bundles, thin=not air_gapped, options=options)
                for number, replay in enumerate(replays, 1):
                    shutil.copytree(replay, staged / REPLAYS_FOLDER / str(number), symlinks=True)
        return ClaimReport(output, headline(body), output / KIT_FILE if publishable else None, body)


def _choose_candidate(records: Records, name: str | None) -> PlannedCandidate:
    planned = {each.name: each for each in records.plan.predicate.candidates}
    if name is None and len(planned) > 1:
        raise InputError(
            f"The result has several candidates: {', '.join(planned)}.", "Choose one with --candidate NAME."
        )
    if name is not None and name not in planned:
        raise InputError(unknown_name("candidate", name, list(planned)))
    return planned[name or next(iter(planned))]
