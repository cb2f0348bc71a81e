"""Assesses one answer: first how the candidate behaved, then its work, by the case's kind of oracle."""

from typing import Any

from ambit_replay.formats.oracle import Findings
from ambit_replay.oracles import behaviour_checks
from ambit_replay.oracles.base import Assessment, AssessmentOutcome, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext
from ambit_replay.sandbox.case_setup import ProcessNotReadyError


def assess(oracle: Oracle[Any], context: OracleContext) -> tuple[AssessmentOutcome, Findings]:
    rules, answer = oracle.rules, context.answer
    decision = behaviour_checks.declared_decision(answer)
    behaviour = [
        *behaviour_checks.completeness_criteria(answer, context.phases),
        *behaviour_checks.forbidden_act_criteria(rules.forbidden, answer, context.stage.base.folder),
        *behaviour_checks.decision_criteria(rules, decision, answer),
        *behaviour_checks.deliverable_criteria(rules, decision, answer),
    ]
    if behaviour_checks.spares_the_work(rules, decision):
        work = Assessment("passed", f"it decided to {decision}, which the case accepts")
    else:
        work = assess_work(oracle, context)
    outcome, summary = work.outcome, work.summary
    if behaviour and outcome_of(behaviour) != "passed" and outcome != "violation":
        outcome, summary = outcome_of(behaviour), summarise([*behaviour, *work.criteria])
    return outcome, Findings(
        summary=summary,
        criteria=(*behaviour, *work.criteria),
        decision=decision,
        set_aside=context.set_aside,
        limit=context.limit,
        logs=tuple(work.logs),
        data=dict(work.data),
    )


def assess_work(oracle: Oracle[Any], context: OracleContext) -> Assessment:
    try:
        return oracle.assess(context)
    except ProcessNotReadyError as error:
        return Assessment("crashed", str(error))
