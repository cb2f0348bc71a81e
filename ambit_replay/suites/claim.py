"""Working out a claim from a verified result.

A checker works it out again and compares, so the sentences here are part of the format: to change one is to
make a new version of it.
"""

from collections.abc import Iterable, Iterator, Sequence

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.errors import InputError
from ambit_replay.formats.budget import BudgetOverrides, describe_budget
from ambit_replay.formats.claim import (
    ClaimBody,
    ClaimedCase,
    ClaimedReplay,
    Implementation,
    Score,
    Suite,
    Testing,
    tag_values,
)
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.plan import PlannedCandidate
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.results.summary import describe_later_changes
from ambit_replay.results.verify import VerifiedResult
from ambit_replay.results.verify_replays import Replay, not_endorsed
from ambit_replay.suites.agent_hooks.expectations import DEFAULT_POSTURE, POSTURE
from ambit_replay.suites.score import Scoring
from ambit_replay.trust.encryption import SecretKey

# What the agent-hooks kit has a claim state, as keys of `[about]`.
_HOST_FACTS = ("framework", "adapter_version", "sdk", "composition_profiles", "identity_provider", "harness")
_CORE_REQUIREMENTS = [f"CORE-{number:03}" for number in range(1, 29)]


def claim_body(
    verified: VerifiedResult,
    candidate: PlannedCandidate,
    suite: Suite,
    replays: Sequence[ClaimedReplay],
    keys: dict[str, SecretKey],
) -> ClaimBody:
    """Work out a claim's content from a verified result.

    A claim is for publishing, so it reads only cases sealed as public. A later reveal changes nothing.
    """
    records, plan = verified.records, verified.records.plan
    if records.withheld.evidence or records.withheld.candidates:
        raise InputError(
            "Parts of this result are withheld, and a claim rests on them.", "Name a whole copy."
        )
    public = {each: key for each, key in keys.items() if is_public(records.cases[each])}
    scoring = Scoring(records, suite, public)
    scored, cases = scoring.score(candidate, aliases=True), list(scoring.cases.values())
    implementation = Implementation(
        name=candidate.name,
        digest=candidate.digest,
        capabilities=candidate.capabilities,
        postures=candidate.postures,
        about=open_candidate(candidate, records.folder.blobs).definition.about,
    )
    kinds = {case.seal.predicate.oracle_kind for case in cases}
    limitations = [*_limits_of_suite(suite, len(cases)), *_limits_of_run(scored.score, plan.predicate.budget)]
    disclosures = ["The suite's name, size and revision are the word of whoever sealed its cases."]
    if "action-effect" in kinds:
        limitations += _limits_of_consumer(
            scoring.cases[each.case_id] for each in scored.cases if each.outcome == "passed"
        )
    if "agent-hooks" in kinds:
        limitations += _limits_of_host(implementation)
        disclosures += _disclosures_of_host(implementation)
    if any(map(is_public, cases)):
        disclosures.append("Cases are public. No run could read their answers, but the implementer could.")
    disclosures += describe_later_changes(records, aliases=True)
    if any(case.amendment for case in cases):
        first = f"{scoring.first_passed(candidate)} of {len(cases)}"
        disclosures.append(f"By the first verdicts, before any amendment, it passed {first}.")
    if witness := verified.witness:
        disclosures.append(
            f"The witness {witness.summary.signer} signed for its runs, and reports "
            f"{witness.summary.describe()}. That counts only if you trust it as a witness, and it has no "
            "other role in the result."
        )
    profiles, optional_profiles = _profiles(scoring, scored.cases)
    return ClaimBody(
        result=verified.result.digest,
        implementation=implementation,
        suite=suite,
        cases_digest=cases_digest(scoring.cases),
        profiles=profiles,
        optional_profiles=optional_profiles,
        runner=plan.signer,
        authors=tuple(sorted({case.seal.signer for case in cases})),
        repeats=plan.predicate.repeats,
        testing=testing_of(replays),
        replays=tuple(sorted(replays, key=lambda replay: replay.countersignature)),
        limited=bool(limitations),
        limitations=tuple(limitations),
        disclosures=tuple(disclosures),
        score=scored.score,
        parts=dict(scored.parts),
        fields=scoring.fields(),
        agreements=tuple(each for each in scoring.agreements() if candidate.name in each.candidates),
        cases=tuple(sorted(scored.cases, key=lambda case: (case.name, case.case_id))),
    )


def is_public(case: CaseRecord) -> bool:
    return case.seal.predicate.exposure == "public"


def cases_digest(case_ids: Iterable[str]) -> str:
    return digest_of("".join(f"{case_id}\n" for case_id in sorted(case_ids)).encode())


def claimed_replay(replay: Replay, records: Records) -> ClaimedReplay:
    signed, said = replay.countersignature, replay.countersignature.predicate
    return ClaimedReplay(
        countersignature=signed.digest,
        signer=signed.signer,
        outcome=said.outcome,
        verdicts=said.verdicts,
        replayed=said.replayed,
        replayable=said.replayable,
        endorses=said.endorses,
        independent=replay.independent,
        endorsed=None if said.runs is None else said.endorsed,
        not_endorsed=not_endorsed(said, records) or None,
    )


def testing_of(replays: Sequence[ClaimedReplay]) -> Testing:
    """Say whether a claim is self-tested or independently tested.

    One independent replay must vouch for every verdict, and none may contradict any.
    """
    independent = [replay for replay in replays if replay.independent]
    vouched = any(replay.endorses for replay in independent)
    disputed = any(replay.outcome == "diverged" for replay in independent)
    return "independently replayed" if vouched and not disputed else "self-tested"


def _profiles(scoring: Scoring, cases: Sequence[ClaimedCase]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of the cases that ran: the profiles that need no capability, and those that do."""
    mandatory: set[str] = set()
    optional: set[str] = set()
    for case in (scoring.cases[each.case_id] for each in cases if each.outcome != "unsupported"):
        for profile in tag_values(case.tags, "profile"):
            (optional if profile in case.seal.predicate.requires else mandatory).add(profile)
    return tuple(sorted(mandatory)), tuple(sorted(optional))


def _limits_of_suite(suite: Suite, run: int) -> Iterator[str]:
    if suite.size is None or suite.digest is None or suite.version is None:
        yield "The cases do not say which whole suite they come from: its version, digest and size."
    elif run != suite.size:
        yield f"The result has {run} of the suite's {suite.size} cases."
    if suite.specification is None:
        yield "The suite names no revision of a specification."


def _limits_of_run(score: Score, budget: BudgetOverrides) -> Iterator[str]:
    if score.failed:
        yield f"{score.failed} of {score.total} cases failed, so this is no claim to conform."
    if score.unsupported:
        yield f"{score.unsupported} of {score.total} cases did not run, for want of a declared capability."
    if score.undecided:
        yield f"{score.undecided} of {score.total} cases have no valid verdict."
    if budget:
        changes = describe_budget(budget).replace("=", " = ")
        yield f"The plan replaced the cases' budget: {changes}."


def _limits_of_consumer(passed: Iterable[CaseRecord]) -> Iterator[str]:
    cited = {requirement for case in passed for requirement in tag_values(case.tags, "requirement")}
    yield "Offline cases only touch requirements, so not every mandatory obligation has evidence."
    if missing := [each for each in _CORE_REQUIREMENTS if each not in cited]:
        yield f"No passed case cites {len(missing)} of the 28 requirements: {', '.join(missing)}."


def _limits_of_host(host: Implementation) -> Iterator[str]:
    wanted = list(_HOST_FACTS)
    if host.about.get("identity_provider", "null") not in ("jcs-sha256", "null"):
        wanted.append("identity_derives_from_content")
    if "incremental_output" in host.capabilities:
        wanted.append("exposure_bound")
    if missing := [fact for fact in wanted if not host.about.get(fact, "").strip()]:
        yield f"The candidate's [about] table does not state what the kit asks: {', '.join(missing)}."


def _disclosures_of_host(host: Implementation) -> Iterator[str]:
    yield "The evidence is self-reported: the recorder and the mock tools run in the host's own process."
    if (posture := host.postures.get(POSTURE, DEFAULT_POSTURE)) != DEFAULT_POSTURE:
        yield f"It declares a posture other than the default: {POSTURE} = {posture}."
    if host.about.get("identity_provider") == "null":
        yield "It has no identity provider, so records and approvals are not bound to content."
    if derives := host.about.get("identity_derives_from_content"):
        yield f"Whether its own identity provider derives from content: {derives}."
    incremental = "incremental_output" in host.capabilities
    if incremental or host.about.get("buffered_output", "true").lower() != "true":
        yield "Its output is not buffered, so a late deny cannot recall text that has been streamed."
    if incremental:
        bound = host.about.get("exposure_bound", "not stated")
        yield f"It declares incremental_output. Its exposure bound: {bound}."
