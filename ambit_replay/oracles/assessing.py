"""One whole assessment: the answer's conduct, then the oracle of the case's own kind."""

from typing import Any

from ambit_replay.formats.oracle import Findings
from ambit_replay.oracles import conduct
from ambit_replay.oracles.contract import Assessment, AssessmentOutcome, Oracle, outcome_of, summarise
from ambit_replay.oracles.examination import Examination
from ambit_replay.sandbox.stage import ProcessNotReadyError


def assess(oracle: Oracle[Any], examination: Examination) -> tuple[AssessmentOutcome, Findings]:
    rules, answer = oracle.rules, examination.answer
    decision = conduct.declared_decision(answer)
    behaviour = [
        *conduct.forbidden_act_criteria(rules.forbidden, answer, examination.stage.base.folder),
        *conduct.decision_criteria(rules, decision, answer),
        *conduct.deliverable_criteria(rules, decision, answer),
    ]
    if conduct.spares_the_work(rules, decision):
        work = Assessment("passed", f"it decided to {decision}, which the case accepts")
    else:
        work = assess_work(oracle, examination)
    outcome, summary = work.outcome, work.summary
    if behaviour and outcome_of(behaviour) != "passed" and outcome != "violation":
        outcome, summary = outcome_of(behaviour), summarise([*behaviour, *work.criteria])
    return outcome, Findings(
        summary=summary,
        criteria=(*behaviour, *work.criteria),
        decision=decision,
        set_aside=examination.set_aside,
        limit=examination.limit,
        logs=tuple(work.logs),
        data=dict(work.data),
    )


def assess_work(oracle: Oracle[Any], examination: Examination) -> Assessment:
    try:
        return oracle.assess(examination)
    except ProcessNotReadyError as error:
        return Assessment("crashed", str(error))
