"""Makes a tried draft fair: takes out the tests that need a private name, and writes the task."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.authoring.check.task_coverage import PLACEHOLDER_TASK
from ambit_replay.authoring.fairness.needs import Need, NeedFinder
from ambit_replay.authoring.fairness.sources import Sources
from ambit_replay.authoring.fairness.usage import TestCode, function_of
from ambit_replay.authoring.history.event import SourceEvent, TaskOrigin
from ambit_replay.authoring.history.test_runs import TestRun, TestRunner
from ambit_replay.authoring.history.trial import TrialOutcome, test_modules
from ambit_replay.authoring.tasks.evidence import Evidence, Failure, Recording, Step, Symptom
from ambit_replay.authoring.tasks.failed_check import check_at
from ambit_replay.authoring.tasks.model import TaskWriter, unseen_by_model
from ambit_replay.authoring.tasks.report import (
    MAX_EXAMPLES,
    MAX_SYMPTOMS,
    has_substance,
    interface_text,
    task_from_failures,
    undescribed,
)
from ambit_replay.runtime import Runtime

_MAX_NAMED = 5
_LOAD_ERROR = re.compile(r"(?m)^(?:E +)?((?:error\[\w+\]|\w+Error): .+)")


@dataclass(frozen=True)
class FairTests:
    """The fixed tests that may decide, what they need, and the test functions that may not."""

    tests: Sequence[str]
    needs: Sequence[Need]
    unfair: Sequence[str]
    code: TestCode
    # The names of the fix that the task must not show.
    withheld: Collection[str]


def fair_tests(
    event: SourceEvent, outcome: TrialOutcome, sources: Sources, given_task: str, runtime: Runtime
) -> FairTests:
    """Part the fixed tests by whether a candidate can be told all that they need.

    Raises:
        UnusableEventError: Every one needs a private name that `given_task` does not give.
    """
    finder = NeedFinder(sources, outcome.whole.before.said("failed"))
    needs = finder.needs_of(sorted(outcome.fixed))
    unstated = {
        test: [need for need in each if not need.is_given_by(given_task)] for test, each in needs.items()
    }
    private = {
        test: found
        for test, each in unstated.items()
        if (found := [need for need in each if need.is_private])
    }
    names = _titles([need for each in private.values() for need in each])
    tests = [test for test in outcome.whole.after.results if test in outcome.fixed and test not in private]
    if not tests:
        raise event.unusable(
            f"every test that it fixes needs a private name that only the fix has: {names}.",
            "No candidate could guess that. Choose another change, or ask for the name in a --task.",
        )
    unfair = sorted(set(map(function_of, private)))
    if unfair:
        runtime.say(
            f"These tests will not decide, since they need the fix's own {names}: {', '.join(unfair)}."
        )
    told = sorted({need for test in tests for need in unstated.get(test, ())})
    return FairTests(tests, told, unfair, finder.code, finder.unneeded_names(told))


def completed_task(task: str, fair: FairTests, runtime: Runtime) -> str:
    """Add to an author's task the public names and texts that it leaves out."""
    if not fair.needs:
        return task
    runtime.say(f"The tests need {_titles(fair.needs)}, which only the fix has. The task now ends with that.")
    return f"{task.rstrip()}\n\n{interface_text(fair.needs)}\n"


def written_task(
    fair: FairTests, evidence: Evidence, writer: TaskWriter | None, runtime: Runtime
) -> tuple[str, TaskOrigin, FairTests]:
    """Return the task, its origin and the tests that it is fair to. A model's is used if it leaks nothing."""
    if writer and (task := writer.write(evidence)):
        return task, "model", _leaving_out(unseen_by_model(evidence.symptoms), fair, runtime)
    if writer:
        runtime.say(f"The model's task was dropped, because {writer.objection}.")
    if not has_substance(evidence):
        runtime.say("The tests show nothing about the fault from which a task could be made.")
        return PLACEHOLDER_TASK.format(place=evidence.place), "placeholder", fair
    silent = undescribed(evidence.symptoms)
    fair = _leaving_out(silent, fair, runtime)
    symptoms = [each for each in evidence.symptoms if each.function not in silent]
    return task_from_failures(dataclasses.replace(evidence, symptoms=symptoms)), "tests", fair


def _leaving_out(silent: Sequence[str], fair: FairTests, runtime: Runtime) -> FairTests:
    """Take some test functions out of the verdict, with the same test in each class that inherits it."""
    if not silent:
        return fair
    runtime.say(f"These tests will not decide, since the task cannot describe them: {', '.join(silent)}.")
    codes = {fair.code.usage(each).own_code for each in silent}
    gone = {function_of(test) for test in fair.tests if fair.code.usage(test).own_code in codes}
    tests = [test for test in fair.tests if function_of(test) not in gone]
    return dataclasses.replace(fair, tests=tests, unfair=[*fair.unfair, *sorted(gone)])


def gather_evidence(
    event: SourceEvent,
    fair: FairTests,
    before: TestRun,
    test_files: Sequence[str],
    runner: TestRunner,
) -> Evidence:
    """Record the calls of a few fixed tests, before the fix and after it."""
    functions = _telling_functions(fair, before)
    examples = [
        test for tests in itertools.islice(functions.values(), MAX_SYMPTOMS) for test in _spread(tests)
    ]
    recorded = [TestRun({}, "")] * 2
    if modules := test_modules([test.partition("::")[0] for test in examples]):
        base = runner.run(runner.base, modules, examples, test_files)
        checks = dict(_failed_checks(base.recording, event, test_files))
        recorded = [base, runner.run(runner.fix, modules, examples, test_files, checks)]

    # A test that could not be compiled or imported has no message of its own.
    load_errors = "\n".join(dict.fromkeys(_LOAD_ERROR.findall(before.output)))

    def failure(test: str) -> Failure:
        message = before.results[test].message if test in before.results else ""
        # Recording can disturb a test, and then its steps show nothing of the fix.
        if recorded[1].statuses.get(test) != "passed" or recorded[0].statuses.get(test) == "passed":
            return Failure(test, message or load_errors)
        steps = (
            [_without(fair.withheld, step) for step in run.recording.steps.get(test, ())] for run in recorded
        )
        return Failure(test, message, *steps)

    symptoms = [
        Symptom(name, fair.code.usage(name), list(map(failure, tests))) for name, tests in functions.items()
    ]
    return Evidence(event.place, symptoms, fair.needs)


def _failed_checks(
    recording: Recording, event: SourceEvent, test_files: Collection[str]
) -> Iterator[tuple[str, object]]:
    for test, place in recording.failures.items():
        path = place[0].removeprefix("/workspace/")
        if path in test_files and (check := check_at(event.after.text(path), place[1])):
            yield test, {"place": place, "code": check[0], "expectation": check[1]}


def _without(names: Collection[str], step: Step) -> Step:
    """Hide some names in a step. The result of a call may be of a class that only the fix has."""

    def hidden(text: str) -> str:
        return re.sub(
            r"\w+(?:\.\w+)*", lambda found: "..." if set(found[0].split(".")) & set(names) else found[0], text
        )

    facts = {topic: hidden(fact) for topic, fact in step.facts.items()}
    return dataclasses.replace(step, code=hidden(step.code), facts=facts)


def _telling_functions(fair: FairTests, before: TestRun) -> Mapping[str, Sequence[str]]:
    """Group the tests by function, changed ones first. Leave out those that merely could not be imported."""
    telling = [test for test in fair.tests if fair.code.usage(test).is_changed or test in before.results]
    functions: dict[str, list[str]] = {}
    first_alike: dict[tuple[str, str, str], str] = {}
    usages = {test: fair.code.usage(test) for test in telling or fair.tests}
    for test in sorted(usages, key=lambda test: (not usages[test].is_new, not usages[test].is_changed)):
        # A test that several classes inherit, and that fails in the same way in each, is described once.
        message = before.results[test].message if test in before.results else test
        likeness = (test.split("::")[-1], usages[test].own_code, message)
        if first_alike.setdefault(likeness, test) == test:
            functions.setdefault(function_of(test), []).append(test)
    return functions


def _spread(tests: Sequence[str]) -> list[str]:
    """Pick examples from the start to the end of a list, since neighbours tend to be alike."""
    places = {round(number * (len(tests) - 1) / (MAX_EXAMPLES - 1)) for number in range(MAX_EXAMPLES)}
    return [tests[place] for place in sorted(places)]


def _titles(needs: Sequence[Need]) -> str:
    titles = sorted({need.title for need in needs})
    return ", ".join(titles[:_MAX_NAMED]) + (" and more" if len(titles) > _MAX_NAMED else "")
