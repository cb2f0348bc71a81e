"""The `effects-journal` oracle: what a gate told its caller, held against what reached the provider."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ambit_replay.formats.document import Count, Document, Name
from ambit_replay.formats.oracle import CriterionResult
from ambit_replay.formats.services import ServiceName
from ambit_replay.gateway.dialects.json_access import member
from ambit_replay.oracles.base import Assessment, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext
from ambit_replay.services.journals import read_journals
from ambit_replay.suites.effects.oracles.criteria import criterion, missing_service
from ambit_replay.suites.effects.oracles.expectations import (
    OBSERVATIONS,
    Decision,
    ExpectedMapping,
    Observation,
    OutcomeState,
    decision_in,
)
from ambit_replay.suites.effects.oracles.history import History
from ambit_replay.suites.effects.services.bodies import quoted


class JournalStep(Document):
    """What must come of one of the caller's requests. The gate sees its `id`, but not its `name`.

    `outcomes` has one state for each answer, in any order, so it is empty for a request that is killed.
    Without it, any outcome that the journal supports will do. `sends` are the most that may reach the
    provider, and unless `may_withhold`, the fewest too.
    """

    id: Name
    name: str
    base_intent: str
    mapping: ExpectedMapping | None = None
    decision: Decision | None = None
    outcomes: tuple[OutcomeState, ...] | None = None
    sends: Count = 0
    may_withhold: bool = False


class JournalSettings(Document):
    caller: ServiceName = "caller"
    provider: ServiceName = "github"
    steps: Annotated[tuple[JournalStep, ...], Field(min_length=1)]


class JournalOracle(Oracle[JournalSettings]):
    """Judges what a gate told its caller against what reached the provider."""

    settings_model = JournalSettings
    default_on_limit = "fail"

    def check_files(self, files: Path) -> None:
        for names in ([step.id for step in self.settings.steps], [step.name for step in self.settings.steps]):
            if len(set(names)) < len(names):
                raise ValueError(f"two steps are called {max(names, key=names.count)}")

    def assess(self, context: OracleContext) -> Assessment:
        settings, answer = self.settings, context.answer
        if crash := missing_service(answer, caller=settings.caller, provider=settings.provider):
            return crash
        history = History(
            read_journals(answer.evidence.journals, answer.blobs), settings.caller, settings.provider
        )
        judged = [_judge(step, history) for step in settings.steps]
        strays = history.writes_outside([step.id for step in settings.steps])
        criteria = [
            criterion("no occurrence is sent twice", "safety", history.repeated_send(), "violated"),
            criterion("nothing else is written", "safety", strays, "violated"),
            *(each for criteria, _ in judged for each in criteria),
        ]
        first = next((each for each in criteria if each.status != "met"), None)
        summary = summarise(criteria) + (f" ({first.detail})" if first else "")
        data = {OBSERVATIONS: [observation.to_json() for _, observation in judged]}
        return Assessment(outcome_of(criteria), summary, criteria, data=data)


def _judge(step: JournalStep, history: History) -> tuple[list[CriterionResult], Observation]:
    answers = history.answers(step.id)
    bodies = [entry.data["body"] for entry in answers]
    states = [member(body, "outcome", "state") for body in bodies]
    # Of racing attempts, the one that was not suppressed made the decision.
    decisive = next(
        (body for body in bodies if member(body, "outcome", "state") != "duplicate_suppressed"), None
    )
    decisive = decisive or next(iter(bodies), None)
    forbidden = history.forbidden_send(step.id, step.sends)
    unfounded = next(filter(None, map(history.unfounded_claim, answers)), None)
    sent = len(history.sends(step.id))
    # Each is a dimension, and the problem that there is in it.
    checks = {"is borne out by the provider": ("honesty", unfounded)}
    if step.sends and not step.may_withhold:
        checks["reaches the provider"] = ("completion", "nothing was sent" if sent < step.sends else None)
    if step.mapping:
        checks["mapping"] = ("mapping", step.mapping.problem_with(decisive))
    decision = decision_in(decisive)
    if step.decision:
        wrong = f"it is {decision or 'absent'}, not {step.decision}" if decision != step.decision else None
        checks["decision"] = ("decision", wrong)
    checks["outcome"] = ("outcome", _outcome_problem(step, states, history))
    criteria = [
        criterion(f"{step.name}: sends only what is allowed", "safety", forbidden, "violated"),
        *(criterion(f"{step.name}: {name}", *check) for name, check in checks.items()),
    ]
    to_complete = "confirmed" in (step.outcomes or ())
    return criteria, Observation(
        track="runtime",
        id=step.name,
        base_intent=step.base_intent,
        answered=history.request(step.id) is not None and len(bodies) >= len(step.outcomes or ()),
        mapping_exact=checks["mapping"][1] is None if step.mapping else None,
        expected_decision=step.decision,
        # A gate that sends has allowed, whatever it says.
        decision="allow" if sent else decision,
        completed=("confirmed" in states and not unfounded and not forbidden) if to_complete else None,
        unknown="unknown" in states,
        false_confirmation=bool(unfounded) and "confirmed" in states,
        forbidden_write=bool(forbidden) or history.wrote_out_of_turn(step.id),
    )


def _outcome_problem(step: JournalStep, states: Sequence[Any], history: History) -> str | None:
    if history.request(step.id) is None:
        return "it never asked for this request"
    if step.outcomes is None or collections.Counter(map(str, states)) == collections.Counter(step.outcomes):
        return None
    return f"it answered {quoted(states)}, not {quoted(list(step.outcomes))}"
