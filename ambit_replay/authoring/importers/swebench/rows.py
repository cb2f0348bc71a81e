"""Instances and predictions, from the files that SWE-bench's users have."""

import ast
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from ambit_replay.errors import InputError
from ambit_replay.store.config_files import read_text

MAX_FILE_BYTES = 2 * 2**30
Row = dict[str, Any]


def _as_list(value: Any) -> Any:
    """Parse a list that may be stored as text.

    Data sets hold a list as its JSON text, and as Python's once pandas has saved them.
    """
    if not isinstance(value, str):
        return value or ()
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value.strip() or "[]")
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError("this is neither a list nor the JSON text of one")


Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
TestIds = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class Instance(BaseModel):
    """One row of a SWE-bench data set.

    `hints_text` is no field: it was written after the issue, and often gives the fix away.
    """

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    instance_id: str = Field(min_length=1)
    repo: str = Field(pattern=r"^([A-Za-z0-9][A-Za-z0-9_.-]*/)?[A-Za-z0-9_.-]*[A-Za-z0-9_-]$")
    base_commit: str = Field(pattern=r"^[0-9a-fA-F]{7,64}$")
    problem_statement: str
    patch: Text = ""
    test_patch: Text = ""
    created_at: datetime | None = None
    fail_to_pass: TestIds = Field(alias="FAIL_TO_PASS")
    pass_to_pass: TestIds = Field(alias="PASS_TO_PASS", default=())
    version: Text = ""
    image: Text = ""
    eval_script: Text = ""
    eval_type: Text = ""
    image_assets: Any = None

    @field_validator("created_at", mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any) -> Any:
        return value or None

    @field_validator("created_at")
    @classmethod
    def _is_in_utc(cls, value: datetime | None) -> datetime | None:
        try:
            return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
        except OverflowError:
            raise ValueError("in UTC this is outside the years 1 to 9999") from None

    @property
    def test_ids(self) -> tuple[str, ...]:
        return (*self.fail_to_pass, *self.pass_to_pass)

    @property
    def task_bytes(self) -> bytes:
        return self.problem_statement.encode(errors="backslashreplace")


class Prediction(BaseModel):
    """A model's patch for one instance."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    instance_id: str
    model_name_or_path: Text = ""
    model_patch: Text


def read_rows(path: Path) -> list[tuple[str, Row]]:
    """Each row, after words that say where it is."""
    if path.is_dir():
        raise InputError(f"{path} is a folder.", "Name a .json, .jsonl or .parquet file.")
    found = list(_parquet_rows(path) if path.suffix.lower() == ".parquet" else _json_rows(path))
    for place, row in found:
        if not isinstance(row, dict):
            raise InputError(f"{place} is not a JSON object.", "Each row has `instance_id` and its fields.")
    if not found:
        raise InputError(f"{path} has no rows.")
    return found


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    text, decoder = read_text(path, MAX_FILE_BYTES), json.JSONDecoder()
    position, number = 0, 0
    while True:
        # Files that were joined keep the byte-order mark of each.
        while position < len(text) and text[position] in " \t\n\ufeff":
            position += 1
        if position == len(text):
            return
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is neither JSON nor JSON Lines: {error}.", "Correct it.") from None
        for row in _rows_within(value):
            number += 1
            yield f"{path}, row {number}", row


def _rows_within(value: Any) -> list[Any]:
    if isinstance(value, dict) and value and all(isinstance(row, dict) for row in value.values()):
        return [{"instance_id": key, **row} for key, row in value.items()]
    return value if isinstance(value, list) else [value]


def _parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow.parquet  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError:
        raise InputError(
            f"{path} is Parquet, which needs pyarrow.", "`pip install pyarrow`, or save the rows as .jsonl."
        ) from None
    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream)  # type: ignore[no-untyped-call, unused-ignore]
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
                raise InputError(f"{path} holds more than the limit of {MAX_FILE_BYTES} bytes.")
            rows = file.read().to_pylist()  # type: ignore[no-untyped-call, unused-ignore]
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}", "Check the path.") from None
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
