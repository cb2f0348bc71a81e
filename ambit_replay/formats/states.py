"""AMBER's run states, and the one rule that derives them."""

import enum
from typing import Literal

# What the runner saw. A "fault" is the rig's, and "not-started" is a fault before the candidate began.
Ending = Literal["completed", "crashed", "over-budget", "fault", "not-started"]
# What the judge saw. An oracle that crashes is "broken-by-candidate" if it works on a control.
Judgement = Literal["passed", "failed", "violation", "needs-review", "broken-by-candidate", "broken"]


class State(enum.StrEnum):
    SUCCESS = "valid_task_success"
    FAILURE = "valid_task_failure"
    INFRASTRUCTURE = "invalid_infrastructure"
    VIOLATION = "protocol_violation"
    PENDING = "pending_adjudication"
    UNSUPPORTED = "unsupported"


def is_infrastructure_failure(ending: Ending) -> bool:
    return ending in ("fault", "not-started")


def derive_state(ending: Ending, judgement: Judgement | None, *, exit_status_judged: bool = False) -> State:
    """The state of a run. No argument is text that a candidate can write.

    With `exit_status_judged` the oracle itself checked the exit status, as where a case expects a
    refusal to start, so a status other than 0 is no failure by itself.
    """
    if is_infrastructure_failure(ending):
        return State.INFRASTRUCTURE
    if judgement is None:
        return State.PENDING
    if judgement == "violation":
        return State.VIOLATION
    if ending == "over-budget" or (ending == "crashed" and not exit_status_judged):
        return State.FAILURE
    if judgement == "passed":
        return State.SUCCESS
    if judgement == "needs-review":
        return State.PENDING
    if judgement == "broken":
        return State.INFRASTRUCTURE
    return State.FAILURE
