"""The `agent-hooks` oracle: a vector's assertions, on the report that a host gives of its own run."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from ambit_replay.formats.oracle import CriterionResult
from ambit_replay.oracles.base import Assessment, NoSettings, Oracle
from ambit_replay.oracles.context import OracleContext
from ambit_replay.oracles.kinds.expect import checks
from ambit_replay.oracles.kinds.expect.output import ending_fault, read_expectations
from ambit_replay.oracles.kinds.expect.values import NOTHING, compact, load, shown
from ambit_replay.suites.agent_hooks.expectations import DEFAULT_POSTURE, POSTURE, Expect, ExpectedRecord
from ambit_replay.suites.agent_hooks.shapes import envelope_fault, is_sequence_number, report_fault

WELL_FORMED = "the report is well formed"
Objects = Sequence[dict[str, Any]]


class AgentHooksOracle(Oracle[NoSettings]):
    """Judges a host's report against one test vector."""

    default_on_limit = "fail"

    def check_files(self, files: Path) -> None:
        read_expectations(files, Expect)

    def assess(self, context: OracleContext) -> Assessment:
        expect, answer = read_expectations(context.files.folder, Expect), context.answer
        if fault := ending_fault(answer):
            return checks.assessment_of([checks.criterion("it exits with 0", fault)], _fields(expect))
        return assess_output(expect, answer.stdout() or b"", answer.postures)


def assess_output(expect: Expect, stdout: bytes, postures: Mapping[str, str]) -> Assessment:
    """Check a host's report against a vector's expectations.

    `postures` are from the signed plan. Any that the report itself names are not read.
    """
    try:
        report = load(stdout)
        fault = report_fault(report)
    except ValueError as error:
        fault = f"standard output is not JSON: {error}"
    criteria = [checks.criterion(WELL_FORMED, fault)]
    if not fault:
        run = report["run"]
        criteria += _interceptions(expect, report["recorded"])
        criteria.append(_outcome(expect, run["outcome"], postures))
        criteria += _products(expect, run)
        if expect.records is not None:
            criteria += _records(expect.records, run.get("records", []))
        if expect.identities_equal is not None:
            criteria.append(_identities(expect.identities_equal, run.get("identities", [])))
    return checks.assessment_of(criteria, _fields(expect))


def _fields(expect: Expect) -> dict[str, list[str]]:
    asserted, possible = expect.model_fields_set, Expect.model_fields.keys() - {"sequence_strict"}
    return {
        "fields_expected": sorted(possible & asserted),
        "fields_not_expected": sorted(possible - asserted),
    }


def _points(items: Objects) -> list[str]:
    return [item["interception_point"] for item in items]


def _interceptions(expect: Expect, recorded: Objects) -> Iterator[CriterionResult]:
    wanted = [entry.interception_point for entry in expect.interceptions]
    order, positions = checks.paired("recorded", wanted, _points(recorded), strict=expect.sequence_strict)
    yield order
    for entry, position in zip(expect.interceptions, positions, strict=True) if order.status == "met" else ():
        context, at = recorded[position], f"recorded[{position}]"
        if entry.context_must_validate:
            yield checks.criterion(f"{at} has a valid envelope", envelope_fault(context, at))
        yield from checks.by_path(context, at, entry.context)
        yield from checks.containing(
            context, at, [compact(context)], entry.context_must_contain, entry.context_must_not_contain
        )
    yield from checks.never("recorded", expect.interceptions_absent, _points(recorded))
    numbers: list[Any] = [context.get("sequence") for context in recorded]
    rising = all(map(is_sequence_number, numbers)) and all(one < two for one, two in pairwise(numbers))
    yield checks.holds("sequence numbers rise", rising, "recorded[].sequence", "rising integers", numbers)


def _outcome(expect: Expect, outcome: str, postures: Mapping[str, str]) -> CriterionResult:
    if expect.run_outcome_by_posture is None:
        return checks.equal("run.outcome", expect.run_outcome, outcome)
    outcomes, declared = expect.run_outcome_by_posture.outcomes, postures.get(POSTURE, DEFAULT_POSTURE)
    name = "run.outcome fits the declared posture"
    if declared not in outcomes:
        return checks.holds(
            name, False, f"the posture {POSTURE}", f"one of {shown(list(outcomes))}", declared
        )
    expected = f"{shown(outcomes[declared])} under {POSTURE} = {declared}"
    return checks.holds(name, outcome == outcomes[declared], "run.outcome", expected, outcome)


def _products(expect: Expect, run: dict[str, Any]) -> Iterator[CriterionResult]:
    if "final_output" in expect.model_fields_set:
        yield checks.equal("run.final_output", expect.final_output, run.get("final_output"))
    if "released_output" in expect.model_fields_set:
        yield checks.equal("run.released_output", expect.released_output, run.get("released_output", NOTHING))
    invocations = run.get("tool_invocations", [])
    if expect.tool_invocations is not None:
        yield checks.equal("run.tool_invocations", expect.tool_invocations, invocations)
    yield from checks.never(
        "run.tool_invocations", expect.tool_not_invoked, [each["name"] for each in invocations]
    )
    if forbidden := expect.persisted_must_not_contain:
        yield from checks.by_path(run, "run", {}, present=["persisted"])
        persisted = run.get("persisted")
        yield from checks.containing(persisted, "run.persisted", [compact(persisted)], (), forbidden)


def _records(expected: Sequence[ExpectedRecord], records: Objects) -> Iterator[CriterionResult]:
    yield checks.holds("records are reported", bool(records), "run.records", "some records", records)
    wanted = [entry.interception_point for entry in expected]
    order, positions = checks.paired("run.records", wanted, _points(records), strict=False)
    yield order
    for entry, position in zip(expected, positions, strict=False):
        yield from checks.by_path(
            records[position], f"run.records[{position}]", entry.equals, entry.present, entry.absent
        )


def _identities(all_equal: bool, pairs: Objects) -> CriterionResult:
    met = bool(pairs) and all_equal == all(
        pair["input_identity"] == pair["enforced_identity"] for pair in pairs
    )
    expected = "pairs that are all equal" if all_equal else "a pair that differs"
    return checks.holds("run.identities are as expected", met, "run.identities", expected, pairs)
