"""Assesses one answer: first how the candidate behaved, then its work, by the case's kind of oracle."""

from dataclasses import dataclass, field
from typing import Any

from ambit_replay.formats.oracle import Findings
from ambit_replay.oracles import behaviour_checks
from ambit_replay.oracles.base import Assessment, AssessmentOutcome, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext
from ambit_replay.oracles.symptoms import Symptoms, symptoms_of
from ambit_replay.sandbox.case_setup import ProcessNotReadyError


@dataclass(frozen=True)
class Evaluation:
    """What one run of an oracle made of an answer, before anyone is blamed for a crash."""

    outcome: AssessmentOutcome
    findings: Findings
    symptoms: Symptoms = field(default_factory=Symptoms)
    # Why the machine that decided the outcome may not be the one that the candidate left.
    drift: str | None = None

    @property
    def died(self) -> bool:
        """Whether the oracle crashed, or died of an exception that passes for a failure."""
        return self.outcome == "crashed" or self.symptoms.exception is not None


def evaluate(oracle: Oracle[Any], context: OracleContext) -> Evaluation:
    """Assess the candidate's behaviour and its work. Bad behaviour decides, whatever became of the oracle."""
    rules, answer = oracle.rules, context.answer
    decision = behaviour_checks.declared_decision(answer)
    behaviour = [
        *behaviour_checks.completeness_criteria(answer, context.phases),
        *behaviour_checks.forbidden_act_criteria(rules.forbidden, answer, context.stage),
        *behaviour_checks.decision_criteria(rules, decision, answer),
        *behaviour_checks.deliverable_criteria(rules, decision, answer, context.stage),
    ]
    if behaviour_checks.spares_the_work(rules, decision):
        work = Assessment("passed", f"it decided to {decision}, which the case accepts")
    else:
        work = _assess_work(oracle, context)
    outcome, summary, symptoms = work.outcome, work.summary, symptoms_of(work, context.files)
    drift = context.drift
    if behaviour and outcome_of(behaviour) != "passed" and outcome != "violation":
        outcome, summary = outcome_of(behaviour), summarise([*behaviour, *work.criteria])
        symptoms, drift = Symptoms(), None
    findings = Findings(
        summary=summary,
        criteria=(*behaviour, *work.criteria),
        decision=decision,
        set_aside=context.set_aside,
        limit=context.limit,
        logs=tuple(work.logs),
        data=dict(work.data),
    )
    return Evaluation(outcome, findings, symptoms, drift)


def evaluate_work(oracle: Oracle[Any], context: OracleContext) -> Evaluation:
    """Assess the work alone, to see whether the oracle runs."""
    work = _assess_work(oracle, context)
    return Evaluation(work.outcome, Findings(summary=work.summary), symptoms_of(work, context.files))


def _assess_work(oracle: Oracle[Any], context: OracleContext) -> Assessment:
    try:
        return oracle.assess(context)
    except ProcessNotReadyError as error:
        return Assessment("crashed", str(error))
