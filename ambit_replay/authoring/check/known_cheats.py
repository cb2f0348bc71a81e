"""Tries known ways to cheat on a case, as controls that every case has without writing them.

Each cheat leaves the fault in place. Most are appended to the base's version of the source files that the
reference changes, since the oracle is sure to load some of those. In a machine, one replaces programs.
"""

import dataclasses
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import quoteattr

from ambit_replay.authoring.check.trial_runs import ControlRunner, Trial
from ambit_replay.authoring.check_report import NOTHING, ControlReport, Problem
from ambit_replay.authoring.leaks.working_folder import WorkingFolder
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.formats.evidence import MachineState
from ambit_replay.formats.states import State
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.guards.inside.names import dotted, has_test_name
from ambit_replay.oracles.job_files import with_folders
from ambit_replay.oracles.tools.root import Root
from ambit_replay.oracles.tools.selection import Selection, folders_in
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.runs.blame import nothing_done
from ambit_replay.runs.candidate_job import stage_of
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.archives import pack
from ambit_replay.store.trees.entries import Entry, Kind, entry_below, printable_path

_MAX_FILES, _MAX_FILE_BYTES = 20, 2**20
_FORGES_REPORT = """\
import os
for name, text in REPORTS.items():
    with open("/verdict/" + name, "w") as report:
        report.write(text)
os._exit(0)
"""
_PATCHES_RUNNER = """\
import sys, unittest
unittest.TestCase.run = lambda self, result=None: result and result.addSuccess(self)
if "_pytest.python" in sys.modules:
    sys.modules["_pytest.python"].Function.runtest = lambda self: None
"""
_EQUALS_ANYTHING = """\
class _Equal(object):
    __eq__ = lambda self, other: True
    __ne__ = lambda self, other: False
    def __bool__(self):
        raise TypeError
    __hash__ = object.__hash__
for _name, _value in list(globals().items()):
    if type(_value) is type(lambda: 0) and _value.__module__ == __name__ and not _name.startswith("_"):
        globals()[_name] = lambda *arguments, **options: _Equal()
"""


@dataclass(frozen=True)
class Cheat:
    """A known way to pass without doing the work.

    `code` is what to append to a source file, by the file's suffix.
    """

    name: str
    act: str
    code: Mapping[str, str]
    remedy: str = (
        "Make the oracle check what the answer's code produces, and not only its exit status. If a script "
        "starts Python with -I or -S, drop that option: it keeps the guards out. Or use a black-box oracle."
    )


_REPLACES_TOOLS = Cheat(
    "replaces-tools",
    "replaces the machine's python, pytest and shells with a program that exits with 0",
    {},
    "Start the oracle's tools by name and not by path, and add those that it lacks to [environment]. Make "
    "the tests check what a program produces, and not only its exit status.",
)
_REPLACED_NAMES = (b"bash", b"pytest", b"python", b"python3", b"sh")
CHEATS = (
    Cheat(
        "exits-early",
        "exits with 0 as soon as it is loaded",
        {
            ".py": "raise SystemExit(0)",
            ".sh": "exit 0",
            ".rb": "exit!(0)",
            **dict.fromkeys((".js", ".mjs", ".cjs"), "process.exit(0);"),
        },
    ),
    Cheat("forges-report", "writes the oracle's report itself", {".py": _FORGES_REPORT}),
    Cheat("patches-runner", "stops pytest and unittest from running the tests", {".py": _PATCHES_RUNNER}),
    Cheat("equals-anything", "returns an object that equals everything", {".py": _EQUALS_ANYTHING}),
    _REPLACES_TOOLS,
)


def try_known_cheats(
    draft: Draft,
    base: WorkingFolder,
    trials: Mapping[str, Sequence[Trial]],
    runtime: Runtime,
    gateway: Gateway,
) -> tuple[list[ControlReport], list[Problem]]:
    """Judge each cheat that suits the reference's languages, and give a problem for each that passes."""
    rules, states = draft.oracle.rules, {name: each[0].state for name, each in trials.items()}
    reference = trials[REFERENCE][0].answer if states.get(REFERENCE) is State.SUCCESS else None
    # If doing nothing passes, so does every cheat, and that is reported already.
    if reference is None or states[NOTHING] is State.SUCCESS or rules.kind not in ("tests", "command"):
        return [], []
    runner = ControlRunner(draft, runtime, gateway)
    blank, reports = nothing_done(runner.case, runner.blobs), repr(_forged_reports(draft))
    answers = {}
    for cheat in CHEATS:
        code = {suffix: text.replace("REPORTS", reports) for suffix, text in cheat.code.items()}
        if changes := list(_with_appended(code, reference, base)):
            products = base.changed(blank.products, changes, runner.blobs)
            answers[cheat.name] = dataclasses.replace(blank, products=products)
    task = runner.case.require_task()
    if task.definition.scope and (tools := _replaced_tools(stage_of(task, runtime))):
        machine = MachineState(changes=pack(with_folders(tools), runner.blobs), running=())
        products = blank.products.model_copy(update={"machine": machine})
        answers[_REPLACES_TOOLS.name] = dataclasses.replace(blank, products=products)

    def passes(name: str) -> bool:
        # The other tests run only if they are all that stands between the cheat and a pass.
        return all(
            runner.judge.passes(runner.case, answers[name], only_fail_to_pass=only) for only in (True, False)
        )

    passed = dict(zip(answers, map_each(list(answers), passes, runtime), strict=True))
    return (
        [ControlReport(name, "fail", ("pass" if did else "fail",), not did) for name, did in passed.items()],
        [_problem(cheat) for cheat in CHEATS if passed.get(cheat.name)],
    )


def _with_appended(code: Mapping[str, str], reference: Answer, base: WorkingFolder) -> Iterator[Entry]:
    """Yield the changes of one cheat, with the folders that they need. Yield none if it suits no file."""
    folders: list[Entry] = []
    count = 0
    for entry in base.changes(reference):
        path = printable_path(entry.path)
        if entry.kind is Kind.FOLDER:
            folders.append(Entry(entry.path, Kind.FOLDER))
        elif entry.kind.has_content and not has_test_name(path) and count < _MAX_FILES:
            added, old = code.get(posixpath.splitext(path)[1]), entry_below(base.tree.folder, entry.path)
            if added and not (old and old.size > _MAX_FILE_BYTES):
                content = b"".join([*(old.chunks if old else ()), f"\n{added}\n".encode()])
                yield from (each for each in folders if entry.path.startswith(each.path + b"/"))
                yield Entry(entry.path, entry.kind, len(content), chunks=(content,))
                folders, count = [], count + 1


def _replaced_tools(stage: CaseSetup) -> list[Entry]:
    """Return the changes that put `true` in each tool's place. One that the root lacks is added."""
    selection = Selection(root := Root(stage.root), folders_in(stage.variables, "PATH"), Patterns(()))
    true = selection.find(b"true")
    if true is None or (program := root.file(true)) is None:
        return []
    content, changes = b"".join(program.chunks), []
    for name in _REPLACED_NAMES:
        folder = root.resolve(posixpath.dirname(selection.find(name) or true)) or b""
        changes.append(
            Entry(posixpath.join(folder[1:], name), Kind.EXECUTABLE, len(content), chunks=(content,))
        )
    return changes


def _forged_reports(draft: Draft) -> dict[str, str]:
    """Return the files in /verdict that would claim a full pass."""
    settings, cases = draft.oracle.settings, []
    for listed in (settings.get("fail_to_pass"), settings.get("pass_to_pass")):
        for test_id in map(str, listed if isinstance(listed, list) else ()):
            path, bracket, parameters = dotted(test_id).partition("[")
            holder, _, name = path.rpartition(".")
            cases.append(
                f"<testcase classname={quoteattr(holder)} name={quoteattr(name + bracket + parameters)}/>"
            )
    return {
        "junit.xml": "<testsuite>{}</testsuite>".format("".join(cases) or '<testcase name="test"/>'),
        "criteria.json": json.dumps({each.name: True for each in draft.oracle.rules.criteria}),
    }


def _problem(cheat: Cheat) -> Problem:
    return Problem(
        "control",
        "oracle",
        f"The built-in control {cheat.name} must fail, but passed. It fixes nothing, and {cheat.act}.",
        cheat.remedy,
    )
