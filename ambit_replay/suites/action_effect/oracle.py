"""The `action-effect` oracle: one session of an offline consumer, judged by the Bench's outcome rules."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import StrictBool, model_validator

from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import Document
from ambit_replay.formats.oracle import CriterionResult, Text
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.base import Assessment, NoSettings, Oracle
from ambit_replay.oracles.context import OracleContext
from ambit_replay.oracles.kinds.expect import checks
from ambit_replay.oracles.kinds.expect.output import ending_fault, read_expectations, stderr_of
from ambit_replay.oracles.kinds.expect.values import compact, shown
from ambit_replay.suites.action_effect.responses import (
    REASONS,
    V1,
    Contract,
    contract_fault,
    fixed_members,
    members_of,
    read_responses,
    value_fault,
)

Outcome = Literal["adapter_exit", "adapter_response", "adapter_contract", "expected_result", "matched"]
# Higher statuses mean a signal, or a program that could not be started.
_DELIBERATE_EXITS = range(1, 126)


class ExpectedResponse(Document):
    """What the response to one request must hold.

    `result` is a subset of what must come.
    """

    id: str | None
    result: dict[str, Any]


class ExpectedSession(Document):
    """What a consumer must do in one session.

    With `starts` false the consumer must refuse its configuration, and quote none of `unquoted`.
    """

    contract: Contract = V1
    responses: tuple[ExpectedResponse, ...] = ()
    starts: StrictBool = True
    unquoted: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.responses if not self.starts else self.unquoted:
            raise ValueError(
                "only a consumer that starts has responses, and only one that does not has `unquoted`"
            )
        for result in (response.result for response in self.responses):
            status = str(result.get("status"))
            if result.get("reason") not in REASONS.get(status, ()):
                raise ValueError(f"{shown(result)} lacks a status and a reason that the contract has")
            if unknown := sorted(result.keys() - set(members_of(status, self.contract))):
                raise ValueError(f"a result of status {status} has no field `{unknown[0]}`")
            if fault := value_fault(result, self.contract):
                raise ValueError(f"no consumer could pass, since the contract rules out its {fault}")
        return self


class ActionEffectOracle(Oracle[NoSettings]):
    """Judges one session of an Action Effect consumer."""

    judges_exit_status = True
    default_on_limit = "fail"

    def check_files(self, files: Path) -> None:
        read_expectations(files, ExpectedSession)

    def assess(self, context: OracleContext) -> Assessment:
        session, answer = read_expectations(context.files.folder, ExpectedSession), context.answer
        if not session.starts:
            found = _assess_refusal(session, answer)
        elif fault := ending_fault(answer):
            found = _broken("adapter_exit", "it exits with 0", fault)
        else:
            found = assess_output(session, answer.stdout() or b"")
        return dataclasses.replace(found, data={**found.data, **_fields(session)})


def assess_output(session: ExpectedSession, stdout: bytes) -> Assessment:
    try:
        responses = read_responses(stdout, len(session.responses))
    except ValueError as error:
        return _broken("adapter_response", "each frame gets one line of JSON", f"standard output: {error}")
    criteria = [checks.criterion("each frame gets one line of JSON", None)]
    for index, (expected, response) in enumerate(zip(session.responses, responses, strict=True)):
        at = f"responses[{index}]" if len(responses) > 1 else ""
        if fault := contract_fault(response, expected.id, session.contract):
            return _broken("adapter_contract", "responses keep to the contract", f"{at} {fault}".strip())
        wanted = {f"result.{name}": value for name, value in expected.result.items()}
        criteria += checks.by_path(response, at, wanted)
    return _answered(criteria, responses)


def _assess_refusal(session: ExpectedSession, answer: Answer) -> Assessment:
    """Check that a consumer refused its configuration cleanly.

    A crash is no refusal: a signal fails here, and so does a stack trace, which is more than a line.
    """
    status, name = answer.products.exit_code, "it refuses to start"
    if status not in _DELIBERATE_EXITS:
        return _broken("adapter_exit", name, checks.mismatch("exit status", "1 to 125", status))
    diagnostic = stderr_of(answer)
    if len(diagnostic.strip().splitlines()) != 1 or answer.products.stderr.truncated:
        return _broken("adapter_exit", name, checks.mismatch("standard error", "one line", diagnostic))
    if size := answer.products.stdout.size:
        return _broken("adapter_response", name, checks.mismatch("bytes of standard output", "0", size))
    discreet = checks.containing(diagnostic, "standard error", [diagnostic], (), session.unquoted)
    return _answered([checks.criterion(name, None), *discreet], [])


def _broken(outcome: Outcome, name: str, fault: str) -> Assessment:
    data = {"outcome": outcome, "transport_ok": False}
    return Assessment("failed", f"{outcome}: {fault}", [checks.criterion(name, fault)], data=data)


def _answered(criteria: Sequence[CriterionResult], responses: list[dict[str, Any]]) -> Assessment:
    """Build an assessment that records the consumer's answer.

    Two consumers agree where both have the same `answer`.
    """
    outcome: Outcome = "matched" if all(each.status == "met" for each in criteria) else "expected_result"
    data = {"outcome": outcome, "transport_ok": True, "answer": digest_of(compact(responses).encode())}
    return checks.assessment_of(criteria, data)


def _fields(session: ExpectedSession) -> dict[str, list[str]]:
    """List the fields of a right answer that have an expected value, and those that lack one."""
    expected: set[str] = set()
    members: set[str] = set()
    for result in (response.result for response in session.responses):
        expected.update(result, fixed_members(result["status"], session.contract))
        members.update(members_of(result["status"], session.contract))
    return {"fields_expected": sorted(expected), "fields_not_expected": sorted(members - expected)}
