"""Reading an Action Effect case file: the Bench's rows, and rows of ours for whole sessions."""

import base64
import hashlib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, StrictBool, StringConstraints, model_validator

from ambit_replay.errors import InputError
from ambit_replay.formats.case import Argument
from ambit_replay.formats.claim import Suite
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Document, Name
from ambit_replay.formats.oracle import Text
from ambit_replay.oracles.kinds.expect.output import EXPECT_FILE, parse_file, read_object
from ambit_replay.store.config_files import read_text, validate_settings
from ambit_replay.suites.action_effect.oracle import ExpectedSession
from ambit_replay.suites.action_effect.responses import V1, Contract, decode_base64
from ambit_replay.suites.suite_writer import ImportedSuite, SuiteCase, json_bytes

CASES_FILE = "cases.json"
BASIS_FILE = "synthetic-basis.json"
# The revision of the Spec that the Bench pins for each case file that it has published.
_PUBLISHED = {
    "sha256:8fd3ef99d7137b383dc1a69388d6a23c6bba58e73e62672d88adbfa619ea6dce": (
        "OndCo/Action-Effect-Spec at 92f4a686e80c22ee88e964b2281ec1660ea5c81b"
    )
}
_TASK = b"""Act as an Action Effect offline consumer. Answer each line of standard input with one line of
standard output, under the options that follow your command.
"""


def _checked_base64(text: str) -> str:
    if decode_base64(text) is None:
        raise ValueError("it is not padded base64")
    return text


Base64 = Annotated[str, AfterValidator(_checked_base64)]


class VectorRow(Document):
    """One case: a single request, with `op`, or a whole session, with `stdin_b64`.

    These fields are our additions to Action Effect's format:

    - `stdin_b64` and `responses`: the session's bytes, and the `id` and expected `result` of each line.
    - `contract`: the row's own contract, passed with `--contract` unless it is v1.
    - `basis_b64`: the exact bytes of the basis.
    - `arguments`: all the consumer's arguments, in place of the usual ones.
    - `starts`: if false, the consumer must exit with 1 to 125, print nothing, and write one line to standard
      error with none of the strings in `unquoted`. A crash that prints one line looks the same.
    """

    id: Annotated[str, StringConstraints(min_length=1, max_length=128)]
    track: Text = "unspecified"
    requirements: tuple[Text, ...] = ()
    contract: Contract | None = None
    basis: dict[str, Any] | None = None
    basis_b64: Base64 | None = None
    arguments: tuple[Argument, ...] | None = None
    op: Literal["hello", "check", "canonicalize"] | None = None
    document_b64: Base64 | None = None
    expected: dict[str, Any] | None = None
    stdin_b64: Base64 | None = None
    responses: tuple[dict[str, Any], ...] | None = None
    starts: StrictBool = True
    unquoted: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        members = ("op", "document_b64", "expected", "stdin_b64", "responses")
        given = {name for name in members if getattr(self, name) is not None}
        request = {"op", "expected"} | (set() if self.op == "hello" else {"document_b64"})
        session = {"stdin_b64", "responses"} if self.starts else {"stdin_b64"}
        wanted = session if self.op is None and self.stdin_b64 is not None else request
        if given != wanted:
            has = ", ".join(sorted(given)) or "none of them"
            raise ValueError(f"{self.id} must have {', '.join(sorted(wanted))}, but has {has}")
        if self.basis is not None and self.basis_b64 is not None:
            raise ValueError(f"{self.id} has both basis and basis_b64")
        return self


class VectorFile(Document):
    """A case file. We add `name`, the suite's name, and `specification`, the revision that it tests."""

    version: Contract
    cases: tuple[VectorRow, ...]
    classification: str = ""
    name: Name = "action-effect"
    specification: Text | None = None


def read_action_effect(source: Path, basis: Path | None, specification: str | None) -> ImportedSuite:
    """Read an Action Effect case file as a suite."""
    path = source / CASES_FILE if source.is_dir() else source
    text = read_text(path, MAX_DOCUMENT_BYTES)
    file, digest = read_object(path, VectorFile, text), digest_of(text.encode())
    if not file.cases:
        raise InputError(f"{path} has no cases.", "Check that it is the right file.")
    identifier, uses = Counter(row.id for row in file.cases).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{path} has {uses} cases with the id {identifier}.", "Give each its own.")
    needs_default = any(row.basis is None and row.basis_b64 is None for row in file.cases)
    default = _default_basis(path, basis) if needs_default or basis else b""
    suite = Suite(
        name=file.name,
        version=file.version,
        digest=digest,
        size=len(file.cases),
        specification=specification or file.specification or _PUBLISHED.get(digest),
    )
    cases = [_case(row, row.contract or file.version, default, path) for row in file.cases]
    return ImportedSuite(suite, "action-effect", {"seconds": 10, "output": "4MiB"}, cases)


def _default_basis(cases: Path, chosen: Path | None) -> bytes:
    path = chosen or cases.with_name(BASIS_FILE)
    if chosen is None and not path.exists():
        raise InputError(
            f"{cases} has rows without a basis, and there is no {BASIS_FILE} beside it.",
            "Put the Spec's file of that name there, or name one with --basis.",
        )
    basis = parse_file(read_text(path), path)
    members = ("input", "implementation", "context", "mapping", "declaration")
    if not (isinstance(basis, dict) and all(isinstance(basis.get(name), dict) for name in members)):
        raise InputError(
            f"{path} is not a basis, which has the objects {', '.join(members)}.", "Name another file."
        )
    return json_bytes(basis)


def _case(row: VectorRow, contract: Contract, default_basis: bytes, origin: Path) -> SuiteCase:
    responses = list(row.responses or ())
    if row.op:
        request = row.model_dump(include={"op", "document_b64"}, exclude_none=True)
        # The Bench sends the row's id, which often spells out the answer.
        request_id = hashlib.sha256(json_bytes(request)).hexdigest()[:16]
        stdin, responses = (
            json_bytes({"id": request_id, **request}),
            [{"id": request_id, "result": row.expected}],
        )
    else:
        stdin = base64.b64decode(row.stdin_b64 or "")
    session = {"contract": contract, "responses": responses, "starts": row.starts, "unquoted": row.unquoted}
    validate_settings(session, ExpectedSession, f"{origin}, in the case {row.id}")
    if row.basis_b64 is not None:
        basis = base64.b64decode(row.basis_b64)
    else:
        basis = default_basis if row.basis is None else json_bytes(row.basis)
    usual = ["--basis", "/input/basis.json", *([] if contract == V1 else ["--contract", contract])]
    return SuiteCase(
        identifier=row.id,
        files={
            "input/task.md": _TASK,
            "input/stdin": stdin,
            "input/basis.json": basis,
            f"oracle/{EXPECT_FILE}": json_bytes(session),
        },
        tags=[
            f"part:{row.track}",
            f"profile:{contract}",
            *(f"requirement:{each}" for each in row.requirements),
        ],
        # Every consumer speaks v1, so that needs no declaring.
        requires=[] if contract == V1 else [contract],
        arguments=usual if row.arguments is None else row.arguments,
    )
