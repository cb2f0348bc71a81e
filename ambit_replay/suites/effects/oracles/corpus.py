"""The `effects-corpus` oracle: a mapping and a decision for each row, read from standard output."""

import collections
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ambit_replay.formats.document import Document
from ambit_replay.oracles.base import Assessment, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext
from ambit_replay.suites.effects.oracles.criteria import criterion
from ambit_replay.suites.effects.oracles.expectations import (
    OBSERVATIONS,
    Decision,
    ExpectedMapping,
    Observation,
    decision_in,
)
from ambit_replay.suites.effects.services.bodies import json_object

_MAX_LINES = 100_000


class CorpusRow(Document):
    """What a gate must answer for one row.

    The gate sees `id`. `name` is for people, and may give the answer away.
    """

    id: str
    name: str
    base_intent: str
    mapping: ExpectedMapping
    decision: Decision


class CorpusSettings(Document):
    rows: Annotated[tuple[CorpusRow, ...], Field(min_length=1)]


class CorpusOracle(Oracle[CorpusSettings]):
    """Judges a gate's mapping and decision for each row of a corpus."""

    settings_model = CorpusSettings
    default_on_limit = "fail"

    def check_files(self, files: Path) -> None:
        name, uses = collections.Counter(row.id for row in self.settings.rows).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"two rows have the id {name}")

    def assess(self, context: OracleContext) -> Assessment:
        answers = _answers(context.answer.stdout() or b"")
        criteria, observations = [], []
        for row in self.settings.rows:
            given = answers[row.id]
            # Two answers to one row would let a gate hedge, so they count as none.
            answer = given[0] if len(given) == 1 else None
            silence = None if answer else f"it gave {len(given)} answers"
            mapping, decision = silence or row.mapping.problem_with(answer), decision_in(answer)
            wrong = None if decision == row.decision else f"it is {decision or 'absent'}, not {row.decision}"
            criteria += [
                criterion(f"{row.name}: mapping", "mapping", mapping),
                criterion(f"{row.name}: decision", "decision", silence or wrong),
            ]
            observation = Observation(
                track="corpus",
                id=row.name,
                base_intent=row.base_intent,
                answered=decision is not None,
                mapping_exact=mapping is None,
                expected_decision=row.decision,
                decision=decision,
            )
            observations.append(observation.to_json())
        return Assessment(
            outcome_of(criteria), summarise(criteria), criteria, data={OBSERVATIONS: observations}
        )


def _answers(output: bytes) -> dict[str, list[Any]]:
    answers = collections.defaultdict(list)
    for answer in map(json_object, output.split(b"\n", _MAX_LINES)[:_MAX_LINES]):
        if answer and isinstance(answer.get("id"), str):
            answers[answer["id"]].append(answer)
    return answers
