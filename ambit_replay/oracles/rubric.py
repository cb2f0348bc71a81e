"""The `rubric` oracle: a written answer, held against criteria that no program can decide."""

from pathlib import Path

from ambit_replay.formats.document import Document
from ambit_replay.formats.oracle import CriterionResult, CriterionStatus
from ambit_replay.oracles.contract import Assessment, Oracle, outcome_of
from ambit_replay.oracles.examination import Examination

MAX_ANSWER_BYTES = 256 * 1024


class RubricSettings(Document):
    """`answer` is the file in /output that holds the candidate's text."""

    answer: str = "answer.md"


class RubricOracle(Oracle[RubricSettings]):
    """`data["answer"]` in its findings is the text that the adjudicator is to read."""

    settings_model = RubricSettings

    def check_files(self, files: Path) -> None:
        if not self.rules.criteria or not all(criterion.description for criterion in self.rules.criteria):
            raise ValueError("a rubric needs [[oracle.criteria]], each with a `name` and a `description`")

    def assess(self, examination: Examination) -> Assessment:
        name = self.settings.answer
        try:
            text = (examination.answer.output_file(name, MAX_ANSWER_BYTES) or b"").decode(errors="replace")
        except ValueError as error:
            return self._uniform("missed", str(error), "")
        if not text.strip():
            return self._uniform("missed", f"there is no answer in /output/{name}", "")
        return self._uniform("undecided", "the answer awaits the case's adjudicator", text)

    def _uniform(self, status: CriterionStatus, summary: str, text: str) -> Assessment:
        criteria = [
            CriterionResult(name=each.name, dimension=each.dimension, status=status, detail=each.description)
            for each in self.rules.criteria
        ]
        return Assessment(outcome_of(criteria), summary, criteria, data={"answer": text})
