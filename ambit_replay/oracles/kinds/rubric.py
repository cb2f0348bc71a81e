"""The `rubric` oracle: a written answer, held against criteria that no program can decide."""

from pathlib import Path

from ambit_replay.formats.document import Document
from ambit_replay.formats.oracle import CriterionResult, CriterionStatus
from ambit_replay.oracles.base import Assessment, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext
from ambit_replay.oracles.kinds import model_judge
from ambit_replay.store.trees.entries import entry_below

MAX_ANSWER_BYTES = 256 * 1024
_MAX_TASK_BYTES = 256 * 1024


class RubricSettings(Document):
    """The settings of a rubric oracle.

    `answer` is the file in /output that holds the candidate's text. With no `judge`, a person decides.
    """

    answer: str = "answer.md"
    judge: model_judge.JudgeSettings | None = None


class RubricOracle(Oracle[RubricSettings]):
    """Has a model or a person judge a written answer.

    `data["answer"]` in its findings is the text that the adjudicator is to read.
    """

    settings_model = RubricSettings

    def check_files(self, files: Path) -> None:
        if not self.rules.criteria or not all(criterion.description for criterion in self.rules.criteria):
            raise ValueError("a rubric needs [[oracle.criteria]], each with a `name` and a `description`")

    def assess(self, context: OracleContext) -> Assessment:
        name = self.settings.answer
        try:
            text = (context.answer.output_file(name, MAX_ANSWER_BYTES) or b"").decode(errors="replace")
        except ValueError as error:
            return self._uniform("missed", str(error), "")
        if not text.strip():
            return self._uniform("missed", f"there is no answer in /output/{name}", "")
        if self.settings.judge is None:
            return self._uniform("undecided", "the answer awaits the case's adjudicator", text)
        return self._judged_by(self.settings.judge, text, context)

    def _judged_by(self, judge: model_judge.JudgeSettings, text: str, context: OracleContext) -> Assessment:
        question = model_judge.question_about(text, _task_of(context), self.rules.criteria, judge)
        try:
            reply = model_judge.consult(question, context)
        except model_judge.NotAskedError as reason:
            return self._uniform("undecided", str(reason), text)
        criteria = model_judge.read_reply(reply.text, self.rules.criteria)
        summary = f"by the model {judge.model}, {summarise(criteria)}"
        data = {"answer": text, model_judge.TAPE_KEY: reply.tape.to_json()}
        return Assessment(outcome_of(criteria), summary, criteria, data=data)

    def _uniform(self, status: CriterionStatus, summary: str, text: str) -> Assessment:
        criteria = [
            CriterionResult(name=each.name, dimension=each.dimension, status=status, detail=each.description)
            for each in self.rules.criteria
        ]
        return Assessment(outcome_of(criteria), summary, criteria, data={"answer": text})


def _task_of(context: OracleContext) -> str:
    folder = context.stage.input.folder
    entry = entry_below(folder, b"task.md")
    if entry is None or not entry.kind.has_content:
        return ""
    with (folder / "task.md").open("rb") as file:
        return file.read(_MAX_TASK_BYTES).decode(errors="replace")
