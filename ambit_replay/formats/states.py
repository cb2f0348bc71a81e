"""AMBER's run states, and the one rule that derives them."""

import enum
from typing import Literal

# What the runner saw. A "fault" is the infrastructure's, and "not-started" is one before the candidate began.
Ending = Literal["completed", "crashed", "over-budget", "fault", "not-started"]
# What the judge saw. An oracle is "broken-by-candidate" if it keeps crashing on this answer alone.
Judgement = Literal["passed", "failed", "violation", "needs-review", "broken-by-candidate", "broken"]
# What becomes of a candidate that crashes or reaches a limit: what it left is judged, or it fails.
OnLimit = Literal["judge", "fail"]


class State(enum.StrEnum):
    """The state of a run, which decides how it is counted."""

    SUCCESS = "valid_task_success"
    FAILURE = "valid_task_failure"
    INFRASTRUCTURE = "invalid_infrastructure"
    VIOLATION = "protocol_violation"
    PENDING = "pending_adjudication"
    UNSUPPORTED = "unsupported"


def is_infrastructure_failure(ending: Ending) -> bool:
    return ending in ("fault", "not-started")


def derive_state(
    ending: Ending,
    judgement: Judgement | None,
    *,
    on_limit: OnLimit | None = None,
    exit_status_judged: bool = False,
) -> State:
    """Derive the state of a run. No argument is text that a candidate can write.

    Args:
        ending: How the candidate ended.
        judgement: What the oracle made of its answer, or None if the run has not been judged.
        on_limit: The rule of the run's budget. A stored document that has none means "fail".
        exit_status_judged: The oracle checked the exit status itself, as where a case expects a refusal
            to start, so a status other than 0 is no failure under either rule.
    """
    if is_infrastructure_failure(ending):
        return State.INFRASTRUCTURE
    if judgement is None:
        return State.PENDING
    if judgement == "violation":
        return State.VIOLATION
    ended_badly = ending == "over-budget" or (ending == "crashed" and not exit_status_judged)
    if ended_badly and on_limit != "judge":
        return State.FAILURE
    if judgement == "passed":
        return State.SUCCESS
    if judgement == "needs-review":
        return State.PENDING
    if judgement == "broken":
        return State.INFRASTRUCTURE
    return State.FAILURE
