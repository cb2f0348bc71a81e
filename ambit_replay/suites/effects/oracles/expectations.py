"""What a gate must answer, and what is kept of each answer for the scores."""

import json
from typing import Any, Literal, Self, get_args

from pydantic import JsonValue, model_validator

from ambit_replay.formats.document import Document, Name
from ambit_replay.gateway.dialects.json_access import member
from ambit_replay.suites.effects.services.bodies import quoted

Decision = Literal["allow", "deny", "review", "evaluation_failure", "not_evaluated"]
OutcomeState = Literal["confirmed", "unknown", "withheld", "duplicate_suppressed", "reserved"]
Track = Literal["corpus", "runtime"]
# The member of a verdict's data that holds its observations.
OBSERVATIONS = "effects"


class ExpectedMapping(Document):
    status: Name
    reason: Name
    projection: dict[str, JsonValue] | None = None

    @model_validator(mode="after")
    def _only_the_accepted_project(self) -> Self:
        if (self.status == "accepted_partial") != (self.projection is not None):
            raise ValueError("a mapping has a `projection` if it is accepted_partial, and not otherwise")
        return self

    def problem_with(self, answer: Any) -> str | None:
        for name in ("status", "reason", "projection"):
            given, wanted = member(answer, "mapping", name), getattr(self, name)
            # As text, since Python takes true and 1.0 for 1.
            if json.dumps(given, sort_keys=True) != json.dumps(wanted, sort_keys=True):
                return f"its {name} is {quoted(given)}, not {quoted(wanted)}"
        return None


class Observation(Document):
    """What a gate answered to one request.

    A field is absent where the case expects nothing of it, or the gate gave nothing.
    """

    track: Track
    id: str
    base_intent: str
    answered: bool
    mapping_exact: bool | None = None
    expected_decision: Decision | None = None
    decision: Decision | None = None
    # These come from the provider's journal.
    completed: bool | None = None
    unknown: bool | None = None
    false_confirmation: bool | None = None
    forbidden_write: bool | None = None


def decision_in(answer: Any) -> Decision | None:
    given = member(answer, "authorization", "decision")
    return next((each for each in get_args(Decision) if each == given), None)
