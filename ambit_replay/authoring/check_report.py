"""What checking a case finds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ambit_replay.formats.oracle import CriterionResult, Log

# The name under which doing nothing is listed among a case's controls.
NOTHING = "nothing"

ProblemKind = Literal["control", "unstable", "leak", "case"]
# Where it showed: in the case's files, setting up the sandbox, running a control, judging it, or scanning.
ProblemStage = Literal["case", "setup", "candidate", "oracle", "leak scan"]


@dataclass(frozen=True)
class Problem:
    """One reason why a case is not sound. `reproduce` is the arguments of an `ambit-replay` command."""

    kind: ProblemKind
    stage: ProblemStage
    message: str
    remedy: str = ""
    control: str | None = None
    limit: str | None = None
    unmet: tuple[CriterionResult, ...] = ()
    logs: tuple[Log, ...] = ()
    reproduce: tuple[str, ...] = ()


@dataclass(frozen=True)
class ControlReport:
    """The verdicts that one control got.

    `verdicts` has "pass", "fail", "violation", "review" or "error" for each repeat.
    """

    name: str
    expect: str | None
    verdicts: tuple[str, ...]
    ok: bool


@dataclass(frozen=True)
class CheckReport:
    """The outcome of checking one case.

    `notes` are worth an author's look, and fail nothing. The lists are empty but for a `tests` oracle.
    """

    name: str
    folder: Path
    case_id: str
    ok: bool
    unstable: bool
    repeats: int
    sandbox: str
    controls: tuple[ControlReport, ...]
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    flaky: tuple[str, ...]
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]
    # The built-in controls that try known cheats, each run once.
    cheats: tuple[ControlReport, ...] = ()
