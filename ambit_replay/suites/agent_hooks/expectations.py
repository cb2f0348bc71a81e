"""A vector's `expect`. The kit's own engine ignores a key that it does not know; here that is an error."""

from typing import Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from ambit_replay.formats.document import Document
from ambit_replay.oracles.kinds.expect.values import ValuePath

Point = Literal[
    "agent_startup",
    "input",
    "pre_model_call",
    "post_model_call",
    "pre_tool_call",
    "post_tool_call",
    "output",
    "agent_shutdown",
]
RunOutcome = Literal["completed", "blocked", "suspended", "error"]
POSTURE = "tool_seam_host_error"
DEFAULT_POSTURE = "continue"


class ExpectedInterception(Document):
    interception_point: Point
    context: dict[ValuePath, Any] = {}
    context_must_validate: StrictBool = True
    context_must_contain: tuple[str, ...] = ()
    context_must_not_contain: tuple[str, ...] = ()


class ExpectedRecord(Document):
    interception_point: Point
    equals: dict[ValuePath, Any] = Field(default={}, alias="assert")
    present: tuple[ValuePath, ...] = ()
    absent: tuple[ValuePath, ...] = ()


class OutcomeByPosture(Document):
    posture: Literal["tool_seam_host_error"]
    outcomes: dict[str, RunOutcome]


class Expect(Document):
    interceptions: tuple[ExpectedInterception, ...]
    run_outcome: RunOutcome
    run_outcome_by_posture: OutcomeByPosture | None = None
    sequence_strict: StrictBool = True
    interceptions_absent: tuple[Point, ...] = ()
    # These two are checked whenever they are given, even as null.
    final_output: Any = None
    released_output: Any = None
    tool_invocations: list[dict[str, Any]] | None = None
    tool_not_invoked: tuple[str, ...] = ()
    records: tuple[ExpectedRecord, ...] | None = None
    identities_equal: StrictBool | None = None
    persisted_must_not_contain: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _postures_are_consistent(self) -> Self:
        by_posture = self.run_outcome_by_posture
        if by_posture and by_posture.outcomes.get(DEFAULT_POSTURE) != self.run_outcome:
            raise ValueError(
                f"the outcome for `{DEFAULT_POSTURE}` is not `run_outcome`, so no host could pass"
            )
        return self
