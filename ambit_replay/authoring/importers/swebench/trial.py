"""Tries an imported row, and adds to its environment whatever its tests turn out to lack."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from ambit_replay.authoring.check.controls import verdict_of
from ambit_replay.authoring.check.trial_runs import ControlRunner
from ambit_replay.authoring.history.projects.missing import with_missing
from ambit_replay.authoring.history.projects.setup import Setup
from ambit_replay.authoring.importers.peers import quoted
from ambit_replay.cases.definition import draft_case
from ambit_replay.cases.folder import CASE_FILE, REFERENCE, CaseFolder
from ambit_replay.errors import InputError
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs

_MAX_ADDITIONS = 5
_MAX_LINES, _MAX_LINE = 3, 300
_ERROR = re.compile(r"(?i)error:|not found|No such file")


def try_case(
    folder: Path, setup: Setup, write: Callable[[Setup], object], runtime: Runtime
) -> tuple[Setup, str | None]:
    """Return the setup that got furthest, and what is wrong with the case, if anything.

    `write` puts a setup into the case's folder.
    """
    judged: tuple[Setup, str] | None = None
    for additions_left in reversed(range(_MAX_ADDITIONS + 1)):
        write(setup)
        try:
            cause, output = _failure(folder, runtime)
        except InputError as error:
            output = error.message.removeprefix(f"{folder / CASE_FILE}: ")
            cause = f"The case cannot be made ready: {_gist_of(output)} {error.remedy}".strip()
        else:
            if cause is None:
                return setup, None
            judged = (setup, cause)
        if not (additions_left and (fuller := with_missing(setup, output, runtime))):
            break
        setup = fuller
    # What was added last may be impossible to have.
    return judged or (setup, cause)


def _failure(folder: Path, runtime: Runtime) -> tuple[str | None, str]:
    """Judge the gold patch and doing nothing. Return what is wrong, if anything, and what the tests said."""
    case = CaseFolder.read(folder)
    runtime.say(f"Trying {case.file.name}")
    with runtime.home.temporary_folder() as scratch, open_gateway(runtime) as gateway:
        runner = ControlRunner(draft_case(case, Blobs(scratch), runtime), runtime, gateway)
        trial = runner.trial(case.controls()[REFERENCE])
        if verdict_of(trial) == "pass":
            idle = runner.trial(None)
            if verdict_of(idle) != "fail":
                return f"Doing nothing does not fail here: {idle.findings.summary.rstrip('.')}.", ""
            runtime.say(
                f"{case.file.name}: the gold patch passes ({trial.findings.summary}), "
                f"and doing nothing fails ({idle.findings.summary})."
            )
            return None, ""
    missed = [each for each in trial.findings.criteria if each.status != "met"]
    cause = f"Its gold patch does not pass here: {trial.findings.summary.rstrip('.')}."
    if missed:
        cause += f" The first is {quoted(missed[0].name)} ({_gist_of(missed[0].detail or '')})."
    said = [*(each.detail or "" for each in missed), *(log.text for log in trial.findings.logs)]
    return cause, "\n".join(said)


def _gist_of(text: str) -> str:
    """Shorten a message to its first line, and any of the log after it that names an error."""
    first, *log = text.splitlines() or [""]
    lines = [first, *(list(filter(_ERROR.search, log))[:_MAX_LINES] or log[-_MAX_LINES:])]
    return " ".join(textwrap.shorten(line, _MAX_LINE, placeholder=" ...") for line in lines)
