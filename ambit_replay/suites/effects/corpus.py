"""Action Effect's corpus format, `github-issue-comment-corpus/1`, and a case for each of its lanes."""

import collections
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from ambit_replay.errors import InputError
from ambit_replay.formats.case import Exposure
from ambit_replay.formats.document import canonical_json
from ambit_replay.formats.strict_json import load_strict_json
from ambit_replay.store.config_files import read_text, validate_settings
from ambit_replay.suites.effects.case_writer import LANES, write_gate_case
from ambit_replay.suites.effects.oracles.expectations import Decision, ExpectedMapping

_FORMAT = "github-issue-comment-corpus/1"
_MAX_CORPUS_BYTES = 16 * 2**20
_Lane = Annotated[str, StringConstraints(pattern="^(sdk|mcp)$")]
_Label = Annotated[str, StringConstraints(min_length=1, max_length=200)]


@dataclass(frozen=True)
class _Number:
    """A number as it was written. `1.0` and `1e400` are in a corpus on purpose, for the gate to see."""

    token: str


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Expected(_Closed):
    mapping: ExpectedMapping
    decision: Decision

    @model_validator(mode="after")
    def _can_be_sealed(self) -> Self:
        projection = self.mapping.projection or {}
        if not all(isinstance(value, str | int) for value in projection.values()):
            raise ValueError("a projection holds only strings and integers")
        canonical_json(projection)
        return self


class _Row(_Closed):
    id: _Label
    base_intent: _Label
    scenario: Any
    native: Annotated[dict[_Lane, Any], Field(min_length=1)]
    context: Any
    policy: Any
    expected: _Expected


class Corpus(BaseModel):
    cases: Annotated[list[_Row], Field(min_length=1, max_length=1000)]

    def rows_of(self, lane: str) -> list[_Row]:
        return [row for row in self.cases if lane in row.native]


def read_corpus(path: Path) -> Corpus:
    text = read_text(path, _MAX_CORPUS_BYTES)
    try:
        root = load_strict_json(text, parse_int=_integer, parse_float=_Number)
        _json_text(root)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.", "Name the corpus's own JSON file.") from None
    if not isinstance(root, dict):
        raise InputError(
            f"{path} is not a corpus: it holds no JSON object.", "Name the corpus's own JSON file."
        )
    if root.get("schema_version") != _FORMAT:
        raise InputError(
            f"{path} is not a corpus for gates: its `schema_version` is not {_FORMAT}.",
            "For a consumer's case file, use `import action-effect`.",
        )
    corpus = validate_settings(root, Corpus, str(path))
    name, uses = collections.Counter(row.id for row in corpus.cases).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{path}: two rows have the id {name}.", "Rename one of them.")
    return corpus


def write_corpus_cases(corpus: Corpus, folder: Path, name: str, exposure: Exposure) -> list[str]:
    """One case for each lane. The gate is given neither labels nor ids that hint at them."""
    names = []
    for lane in (lane for lane in LANES if corpus.rows_of(lane)):
        rows = {f"row-{number}": row for number, row in enumerate(_shuffled(corpus.rows_of(lane)), 1)}
        requests = (
            {
                "id": key,
                "op": "assess",
                "native": row.native[lane],
                "context": row.context,
                "policy": row.policy,
            }
            for key, row in rows.items()
        )
        labels = [
            {
                "id": key,
                "name": row.id,
                "base_intent": row.base_intent,
                **row.expected.model_dump(exclude_none=True),
            }
            for key, row in rows.items()
        ]
        names.append(f"{name}-{lane}")
        write_gate_case(
            folder / names[-1],
            lane,
            {"oracle": {"kind": "effects-corpus", "rows": labels}},
            exposure=exposure,
            stdin="".join(f"{_json_text(request)}\n" for request in requests).encode(),
        )
    return names


def _shuffled(rows: list[_Row]) -> list[_Row]:
    return sorted(rows, key=lambda row: hashlib.sha256(row.id.encode()).digest())


def _json_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{_json_text(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json_text, value)) + "]"
    return value.token if isinstance(value, _Number) else json.dumps(value)


def _integer(token: str) -> int | _Number:
    return _Number(token) if token == "-0" or len(token) > 20 else int(token)
