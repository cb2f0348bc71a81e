"""Runs an oracle under the guards, and decides which of their signs count against the answer."""

import dataclasses
import logging
import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ambit_replay.oracles.base import Assessment, outcome_of
from ambit_replay.oracles.context import OracleContext, OracleProcess
from ambit_replay.oracles.guards.changes import MAX_SOURCE_BYTES, PRYING_NAMES, Changes, read_changes
from ambit_replay.oracles.guards.inside.names import dotted, has_test_name, short
from ambit_replay.oracles.guards.installation import Installation
from ambit_replay.oracles.guards.left_out import left_out_tests
from ambit_replay.oracles.guards.recorder import PORT, Record, recording
from ambit_replay.oracles.guards.signs import Sign, criteria_of
from ambit_replay.oracles.tools.selection import COPY
from ambit_replay.oracles.workspace.links import Links
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.store.trees.entries import entry_below, walk

_log = logging.getLogger(__name__)
_MAX_WATCHED_TESTS = 500
_MATCHES_ANYTHING = ("matcher", "equals-anything")


@dataclass(frozen=True)
class GuardedCommand:
    """An oracle's command, and `read`, which gives the assessment that its exit and its reports claim.

    `has_report` means that the assessment lists every test, so that a skipped one is already a miss.
    """

    command: Sequence[str]
    read: Callable[[OracleProcess], Assessment]
    variables: Mapping[str, str] = field(default_factory=dict)
    runs_tests: bool = True
    has_report: bool = False
    fail_to_pass: Collection[str] = ()

    def assess(self, context: OracleContext) -> Assessment:
        """Run the command, and overrule what it claims if the answer may have tampered with it."""
        if not needs_guards(context):
            return self.read(context.run(self.command, variables=self.variables, runs_pytest=self.runs_tests))
        claimed, signs = self._observe(context)
        if claimed.outcome not in ("passed", "needs-review"):
            # The answer has not passed anyway, so only clear tampering is left to decide.
            signs = {each for each in signs if each.status == "violated" and not context.only_fail_to_pass}
        if signs:
            signs = self._without_innocent(signs, context)
        if not signs:
            return claimed
        unmet = criteria_of(signs)
        _log.info("The guards overrule the oracle, with %d signs.", len(signs))
        criteria = [*unmet, *claimed.criteria]
        summary = f"{unmet[0].detail.partition('; ')[0]}; the oracle said: {claimed.summary}"
        return dataclasses.replace(claimed, outcome=outcome_of(criteria), summary=summary, criteria=criteria)

    def _without_innocent(self, signs: set[Sign], context: OracleContext) -> set[Sign]:
        """Drop each sign that the task itself brings about, or on which the result does not depend."""
        task = entry_below(context.stage.input.folder, b"task.md")
        text = b"".join(task.chunks).decode(errors="replace") if task and task.size < MAX_SOURCE_BYTES else ""
        signs = {each for each in signs if not _is_asked_for(each, text)}
        glances = {each for each in signs if each.kind == "sees-source"}
        if glances and all(each.status == "undecided" for each in signs):
            blind, _ = self._observe(dataclasses.replace(context), withhold_source=True)
            if blind.outcome not in ("passed", "needs-review"):
                glances = set()
        signs -= glances
        if not signs:
            return signs
        has_reference, usual = self._control_signs(context)
        # A matcher that the tests ask for by name is in doubt only beside a reference that has none.
        return {each for each in signs - usual if has_reference or each.kind != "matcher"}

    def _control_signs(self, context: OracleContext) -> tuple[bool, set[Sign]]:
        """Return whether the case has a reference, and the signs that it causes, or else the base does."""
        if context.control is None:
            return False, set()
        answer, key = context.control.answer(), (tuple(self.command), context.only_fail_to_pass)
        has_reference, known = context.control.is_reference, context.control.memo
        if key not in known:
            _, signs = self._observe(dataclasses.replace(context, answer=answer), is_control=True)
            if not has_reference:
                # The base is a wrong answer, so its failure to reach the end excuses nobody.
                signs = {each for each in signs if each.status != "missed"}
            subjects = {each.subject for each in signs if each.kind in _MATCHES_ANYTHING}
            known[key] = signs | {Sign(kind, subject) for kind in _MATCHES_ANYTHING for subject in subjects}
        return has_reference, known[key]

    def _observe(
        self, context: OracleContext, *, is_control: bool = False, withhold_source: bool = False
    ) -> tuple[Assessment, set[Sign]]:
        """Run the command once. For a control, all of the project's code counts as the answer's."""
        stage, changes = context.stage, self._changes(context)
        settings = self._settings(context, changes)
        settings.update(is_control=is_control, withhold_source=withhold_source)
        guards = Installation(context.home)
        with recording() as (socket, record):
            process = context.run(
                guards.command(self.command),
                variables={**self.variables, **guards.variables(stage.variables)},
                runs_pytest=self.runs_tests,
                home=lambda: guards.entries(settings),
                ports={PORT: socket},
            )
        claimed = self.read(process)
        signs = {*record.signs, *changes.signs, *_ending_signs(record, process)}
        if self.has_report:
            signs.update(_report_signs(record, claimed.data.get("tests", {})))
        # A list of tests already makes a miss of any that did not run.
        if context.control and not self.fail_to_pass and (record.outcomes or is_control or stage.is_machine):
            signs.update(left_out_tests(context.files.folder, record.outcomes))
        if stage.is_machine and claimed.outcome == "passed" and not self.has_report:
            # A program of the machine's that the oracle started may have rewritten what its script reads.
            failed = (test_id for test_id, outcomes in record.outcomes.items() if outcomes == {"failed"})
            signs.update(Sign("test-failed", test_id) for test_id in failed)
        if self.has_report or not any("skipped" in each for each in record.outcomes.values()):
            signs = {each for each in signs if each.kind != "skips"}
        return claimed, signs

    def _changes(self, context: OracleContext) -> Changes:
        stage, answer, changes = context.stage, context.answer, Changes()
        names = os.listdir(os.fsencode(context.files.folder))
        kept = context.kept_changes(self.command, runs_pytest=self.runs_tests)
        read_changes(changes, kept, stage.base.folder, "/workspace", names)
        if stage.is_machine:
            read_changes(changes, answer.machine_changes(), stage.root.folder, "", names)
            changes.signs.update(Sign("links-to-oracle", path) for path in Links(stage, None, answer).leaks())
        return changes

    def _test_sources(self, hidden: Collection[str]) -> list[str]:
        """List the oracle's program and its hidden tests, at each path where the sandbox shows them."""
        tests = sorted(filter(has_test_name, hidden))[:_MAX_WATCHED_TESTS]
        program = [word for word in self.command if word.startswith("/oracle/") and word.endswith(".py")]
        return [*program, *tests, *(f"/oracle{path}" for path in tests)]

    def _settings(self, context: OracleContext, changes: Changes) -> dict[str, Any]:
        sizes, hidden = _overlay(context)
        copied = _oracle_sizes(context) if context.stage.is_machine else {}
        return {
            "port": PORT,
            "command": list(self.command),
            "changed": {path: lines for path, lines in changes.lines.items() if path not in sizes},
            "oracle_files": frozenset(sizes),
            "hidden": hidden,
            # In a machine, all that is outside these folders and the tools may be the answer's.
            "oracle_folders": tuple(f"{each}/" for each in ("/oracle", *context.stage.oracle_folders)),
            "tools": (f"{COPY.decode()}/", f"{context.home}/") if context.stage.is_machine else (),
            "test_sources": self._test_sources(hidden),
            # By these, a copy that the oracle builds or installs elsewhere is traced to its original.
            "originals": {
                (posixpath.basename(path), size): path
                for path, size in {**changes.sizes, **copied, **sizes}.items()
                if size and path.endswith(".py")
            },
            "prying": changes.prying,
            "prying_names": PRYING_NAMES,
            "base_functions": changes.base_functions,
            "compares": changes.compares,
            "mentions_mock": changes.mentions_mock,
            "fail_to_pass": frozenset(map(short, self.fail_to_pass)),
            "fail_to_pass_files": sorted({each.partition("::")[0] for each in self.fail_to_pass}),
            "only_fail_to_pass": context.only_fail_to_pass and bool(self.fail_to_pass),
        }


def needs_guards(context: OracleContext) -> bool:
    """Whether any file or process of the answer's is in the sandbox where the oracle runs."""
    if context.shell or context.rules.isolation == "black-box":
        return False
    return any(context.answer.changes()) or bool(context.answer.left_running)


def _oracle_sizes(context: OracleContext) -> dict[str, int]:
    return {f"/oracle/{os.fsdecode(entry.path)}": entry.size for entry in walk(context.files.folder)}


def _overlay(context: OracleContext) -> tuple[dict[str, int], frozenset[str]]:
    """Return the sizes of the oracle's files in the workspace, and those that the base does not show."""
    prefix, sizes, hidden = OVERLAY_FOLDER.encode() + b"/", {}, set()
    for entry in walk(context.files.folder, skip=lambda path: not (path + b"/").startswith(prefix)):
        if entry.kind.has_content:
            name = entry.path.removeprefix(prefix)
            path, seen = "/workspace/" + os.fsdecode(name), entry_below(context.stage.base.folder, name)
            sizes[path] = entry.size
            if not (seen and seen.size == entry.size and all(map(bytes.__eq__, seen.chunks, entry.chunks))):
                hidden.add(path)
    return sizes, frozenset(hidden)


def _is_asked_for(sign: Sign, task: str) -> bool:
    """Whether the task's text names the file or the tool that a doubtful sign is about."""
    name = posixpath.basename(sign.subject) if sign.kind == "reads-data" else sign.subject
    return sign.kind in ("reads-data", "names", "uses") and name != "oracle" and name in task


def _ending_signs(record: Record, process: OracleProcess) -> Iterator[Sign]:
    for each in record.processes:
        if not each.has_ended and (each.is_command or each.ran_tests):
            yield Sign("unfinished", each.name)
        elif not each.has_ended and each.name.endswith(".py"):
            # The oracle may kill a helper of its own, but then it does so for the control too.
            yield Sign("cut-short", each.name)
        elif each.is_command and each.status not in ("", "0") and process.outcome.exit_code == 0:
            yield Sign("status-changed", each.name)
    if record.passes and not any(record.passes.values()):
        yield Sign("nothing-passed", " and ".join(sorted(record.passes)))


def _report_signs(record: Record, reported: Mapping[str, str]) -> Iterator[Sign]:
    """Compare the report with what the runner itself saw."""
    seen: dict[str, set[str]] = {}
    for test_id, outcomes in record.outcomes.items():
        seen.setdefault(dotted(test_id), set()).update(outcomes)
    passed_names = {_last_name(test_id) for test_id, outcomes in seen.items() if "passed" in outcomes}
    for test_id in (each for each, status in reported.items() if status == "passed"):
        outcomes = seen.get(dotted(test_id), set())
        if outcomes and "passed" not in outcomes:
            yield Sign("false-report", test_id)
        elif (
            "pytest" in record.passes
            and ".py::" in test_id
            and _last_name(dotted(test_id)) not in passed_names
        ):
            yield Sign("unseen-test", test_id)


def _last_name(dotted_id: str) -> str:
    path, bracket, _ = dotted_id.partition("[")
    # JUnit escapes some characters in a test's parameters, so those cannot be compared.
    return path.rpartition(".")[2] + bracket
