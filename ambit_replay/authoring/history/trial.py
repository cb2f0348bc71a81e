"""Finds out which tests a fix turns from failing to passing. The tests that it changes are run first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ambit_replay.authoring.check.test_lists import TestHistory
from ambit_replay.authoring.history.event import SourceEvent, UnusableEventError
from ambit_replay.authoring.history.test_runs import TestRun, TestRunner
from ambit_replay.oracles.guards.inside.names import has_test_name
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.runtime import Runtime

_LOG_LINES = 25
_NOTHING_FIXED = "no test fails before the fix and passes after it"


@dataclass(frozen=True)
class Comparison:
    """One run before the fix and one after it, of these modules or, with none, of all the tests."""

    before: TestRun
    after: TestRun
    modules: Sequence[str]
    fixed: frozenset[str]
    kept: frozenset[str]

    def covers(self, test: str) -> bool:
        return not self.after.trouble and (not self.modules or test.partition("::")[0] in self.modules)


@dataclass(frozen=True)
class TrialOutcome:
    """The tests that a fix repairs.

    `unstable` are the tests that the fix seemed to fix in one run and not in another.
    """

    whole: Comparison
    fixed: frozenset[str]
    kept: frozenset[str]
    unstable: frozenset[str]


def compare(runner: TestRunner, runtime: Runtime, modules: Sequence[str] = ()) -> Comparison:
    """Run the tests once before the fix and once after it."""
    before, after = map_each([runner.base, runner.fix], lambda each: runner.run(each, modules), runtime)
    history = TestHistory()
    history.add_statuses([before.statuses], [after.statuses])
    return Comparison(before, after, modules, history.fixed, history.kept)


def test_modules(paths: Sequence[str]) -> list[str]:
    """Return those of some paths that pytest can run by themselves."""
    return sorted({path for path in paths if has_test_name(path) and path.isprintable()})


def confirm(whole: Comparison, own: Comparison | None, runner: TestRunner, runtime: Runtime) -> TrialOutcome:
    """Keep the fixed tests that a second run shows to be fixed as well. `own` may already be that run."""
    second = [own] if own else []
    if unseen := [test for test in whole.fixed if not (own and own.covers(test))]:
        files = {test.partition("::")[0] for test in unseen}
        modules = test_modules(list(files))
        second.append(compare(runner, runtime, modules if len(modules) == len(files) else ()))
    doubted = {test for each in second for test in whole.fixed - each.fixed if each.covers(test)}
    unsteady = {test for each in second for test in whole.kept - each.kept if each.covers(test)}
    return TrialOutcome(whole, whole.fixed - doubted, whole.kept - unsteady, frozenset(doubted))


def nothing_fixed(event: SourceEvent, own: Comparison | None, whole: Comparison | None) -> UnusableEventError:
    """Explain why a change fixes no test. What its own tests did comes first."""
    tried = [each for each in (own, whole) if each]
    counts = [Counter(each.after.statuses.values()) for each in tried]
    if counts[0]["passed"] and not counts[0]["failed"]:
        count = counts[0] if counts[-1]["failed"] or not counts[-1] else counts[-1]
        skipped = f", and {count['skipped']} are skipped" if count["skipped"] else ""
        return event.unusable(
            f"{_NOTHING_FIXED}. The {count['passed']} that pass with it pass without it too{skipped}.",
            "Choose a change that comes with a test of what it fixes.",
        )
    after, count, whose = tried[0].after, counts[0], " of its own tests" if own else ""
    outcome = (
        after.trouble
        or f"{count['passed']}{whose} pass, {count['failed']} fail and {count['skipped']} are skipped"
    )
    return event.unusable(
        "\n  ".join(
            [f"{_NOTHING_FIXED}. With the fix, {outcome}:", *after.output.splitlines()[-_LOG_LINES:]]
        ),
        "If the tests lack something, give --package, --pip, --test or --template. "
        "--no-trial writes the draft as it is, for `case shell`.",
    )
