"""Helps to debug a case: runs one control and keeps its files, or opens a shell. Nothing is recorded."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.authoring.check.check import with_reproduction
from ambit_replay.authoring.check.controls import control_problem, find_control, verdict_of
from ambit_replay.authoring.check.test_lists import with_test_lists
from ambit_replay.authoring.check.trial_runs import ControlRunner, Trial
from ambit_replay.authoring.check_report import Problem
from ambit_replay.authoring.scaffold import name_from, write_new_folder
from ambit_replay.cases.candidate_folder import CANDIDATE_FILE, pack_candidate
from ambit_replay.cases.definition import Draft
from ambit_replay.errors import InputError, MachineError
from ambit_replay.oracles.context import SHELL_SECONDS
from ambit_replay.runs.candidate_job import candidate_job, split_for_machine, stage_of
from ambit_replay.runs.kept_machine import KeptMachine
from ambit_replay.runs.mirror_access import open_mirrors
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Outcome
from ambit_replay.store.files import atomic_folder, remove_tree, require_vacant
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.changes import apply_changes
from ambit_replay.store.trees.entries import write_entries

_SHELL = ("bash", "--norc")


@dataclass(frozen=True)
class TrialReport:
    """The outcome of running one control once.

    `kept` is the folder that holds the control's `workspace`, `output`, `logs` and `findings.json`. For a
    machine case it also has `machine`, with the files that changed elsewhere, and `running.txt`.
    """

    name: str
    control: str
    expect: str | None
    verdict: str
    ok: bool
    summary: str
    kept: Path
    problems: tuple[Problem, ...]


def try_control(draft: Draft, name: str, keep: Path | None, runtime: Runtime) -> TrialReport:
    """Run and judge one control, and keep its files and logs."""
    control = find_control(draft.folder, name)
    if keep:
        require_vacant(keep, "empty")
    try:
        draft = with_test_lists(draft, runtime)
    except (InputError, MachineError) as error:
        # This is the very trouble that the author has come to look into.
        runtime.say(f"{error.message} Without lists, every test must pass.")
    with open_gateway(runtime) as gateway:
        trial = ControlRunner(draft, runtime, gateway).trial(control.folder)
    if keep is None:
        keep = runtime.home.create() / "store" / "last-trial"
        remove_tree(keep)
    _keep(trial, draft, keep)
    problem = control_problem(control, [trial], None)
    return TrialReport(
        name=draft.folder.file.name,
        control=name,
        expect=control.expect,
        verdict=verdict_of(trial),
        ok=problem is None,
        summary=trial.findings.summary,
        kept=keep,
        problems=(with_reproduction(problem, draft, runtime, 1),) if problem else (),
    )


def candidate_shell(draft: Draft, name: str, command: Sequence[str], runtime: Runtime) -> Outcome:
    """Run a command in the sandbox that a control starts in, with no time limit."""
    folder = find_control(draft.folder, name).folder
    if folder is None:
        folder = runtime.home.new_folder()
        write_new_folder(folder, {CANDIDATE_FILE: 'name = "shell"\ncommand = ["bash"]\n'})
    with open_gateway(runtime) as gateway:
        task = ControlRunner(draft, runtime, gateway).case.require_task()
    candidate = pack_candidate(folder, draft.blobs, runtime, task.definition.platform)
    stage, budget = stage_of(task, runtime), task.definition.budget.overridden({"seconds": SHELL_SECONDS})
    job = candidate_job(task, stage, candidate, budget, runtime)
    job = dataclasses.replace(
        job, command=command or _SHELL, stdin=None, interactive=True, leave_running=False
    )
    with runtime.stoppable() as stop, contextlib.ExitStack() as resources:
        mirrors = resources.enter_context(
            open_mirrors(task.definition, stage, budget, None, runtime, stop, job.root)
        )
        stage = mirrors.stage
        if stage.is_machine:
            shared, job = split_for_machine(job)
            stage = stage.inside(resources.enter_context(contextlib.closing(stage.open_machine(shared))))
        outcome = stage.run(dataclasses.replace(job, stop=stop))
        if (served := mirrors.finish()) and served.over_budget:
            runtime.say("It was stopped at the case's limit on downloads.")
        return outcome


def oracle_shell(draft: Draft, name: str, command: Sequence[str], runtime: Runtime) -> Outcome:
    """Run a command in the oracle's sandbox, after a control has run."""
    control = find_control(draft.folder, name)
    with open_gateway(runtime) as gateway, KeptMachine() as kept:
        control_runner = ControlRunner(draft, runtime, gateway)
        trial = control_runner.run(control.folder, kept)
        if trial.answer is None:
            raise MachineError(f"The control {name} could not be run: {trial.fault}")
        if trial.run_output.ending != "completed":
            runtime.say(f"The control {name} ended as {trial.run_output.ending}. This is what it left.")
        return control_runner.judge.shell(control_runner.case, trial.answer, command or _SHELL)


def _keep(trial: Trial, draft: Draft, folder: Path) -> None:
    with atomic_folder(folder) as staged:
        write_entries(archive_entries(draft.base, draft.blobs, "The base state"), staged / "workspace")
        apply_changes(trial.changes(), staged / "workspace")
        write_entries(trial.answer.output_entries() if trial.answer else (), staged / "output")
        if trial.answer and trial.answer.products.machine:
            apply_changes(trial.answer.machine_changes(), staged / "machine")
            (staged / "running.txt").write_text("".join(f"{line}\n" for line in trial.answer.left_running))
        logs = [(name, stream.kept) for name, stream in trial.streams()]
        logs += [(log.name, log.text.encode()) for log in trial.findings.logs]
        (staged / "logs").mkdir()
        for name, content in logs:
            with (staged / "logs" / f"{name_from(name, 'log')}.txt").open("ab") as log:
                log.write(content)
        (staged / "findings.json").write_text(json.dumps(trial.findings.to_json(), indent=2) + "\n")
