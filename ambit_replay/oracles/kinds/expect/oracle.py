"""The `expect` oracle: assertions, written as data, on what a candidate printed or wrote."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Document
from ambit_replay.formats.oracle import OracleRules
from ambit_replay.formats.states import OnLimit
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.base import Assessment, Oracle
from ambit_replay.oracles.context import OracleContext
from ambit_replay.oracles.kinds.expect.assertions import Assertions, evaluate
from ambit_replay.oracles.kinds.expect.checks import assessment_of, criterion
from ambit_replay.oracles.kinds.expect.output import ending_fault, read_expectations
from ambit_replay.oracles.kinds.expect.values import load


class ExpectSettings(Document):
    source: Annotated[str, StringConstraints(pattern=r"^(stdout|/output/[^\x00]+)$")] = "stdout"
    format: Literal["json", "json-lines", "text"] = "json"
    # Statuses above 125 mean a signal or a failure to start, which no case may credit.
    exit_code: Annotated[int, Field(ge=0, le=125)] | None = None


class ExpectOracle(Oracle[ExpectSettings]):
    """Checks a candidate's output against `oracle/expect.json`."""

    settings_model = ExpectSettings

    def __init__(self, rules: OracleRules, settings: ExpectSettings) -> None:
        super().__init__(rules, settings)
        self.judges_exit_status = settings.exit_code is not None

    def sealed_settings(self, on_limit: OnLimit) -> dict[str, Any]:
        """Add an exit status of 0, unless the answer is a file that is judged however the run ended."""
        must_exit_well = self.settings.source == "stdout" or on_limit == "fail"
        return ({"exit_code": 0} if must_exit_well else {}) | self.settings.to_json()

    def check_files(self, files: Path) -> None:
        read_expectations(files, Assertions)

    def assess(self, context: OracleContext) -> Assessment:
        answer, settings = context.answer, self.settings
        wanted, ending = read_expectations(context.files.folder, Assertions), []
        if settings.exit_code is not None:
            fault = ending_fault(answer, settings.exit_code, reads_stdout=settings.source == "stdout")
            ending = [criterion(f"it exits with {settings.exit_code}", fault)]
            if fault:
                return assessment_of(ending)
        try:
            value = self._value_of(answer)
        except ValueError as error:
            fault = f"{settings.source} cannot be read as {settings.format}: {error}"
            return assessment_of([*ending, criterion("the answer can be read", fault)])
        return assessment_of([*ending, *evaluate(wanted, value, answer.postures)])

    def _value_of(self, answer: Answer) -> Any:
        source = self.settings.source
        if source == "stdout":
            data = answer.stdout()
        else:
            data = answer.output_file(source.removeprefix("/output/"), MAX_DOCUMENT_BYTES)
        if data is None:
            raise ValueError("there is no such file")
        if len(data) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_DOCUMENT_BYTES} bytes")
        if self.settings.format == "text":
            return data.decode(errors="replace")
        if self.settings.format == "json":
            return load(data)
        return [_line(number, line) for number, line in enumerate(data.split(b"\n"), 1) if line.strip()]


def _line(number: int, line: bytes) -> Any:
    try:
        return load(line)
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None
