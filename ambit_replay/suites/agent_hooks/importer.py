"""Reading the vectors of the agent-hooks conformance test kit."""

import hashlib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ambit_replay.errors import InputError
from ambit_replay.formats.claim import Suite
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import Document, Name
from ambit_replay.formats.oracle import Text
from ambit_replay.oracles.kinds.expect.output import EXPECT_FILE, parse_file, read_object
from ambit_replay.store.config_files import read_text
from ambit_replay.suites.agent_hooks.expectations import Expect, Point
from ambit_replay.suites.suite_writer import ImportedSuite, SuiteCase, json_bytes

VECTOR_FILES = "AH-CTK-*.json"
_PUBLISHED = {
    "sha256:e51df9dcbc42f09305af57e8eb74c154eef376b99c6d6d61b31b6c7fdd8b45ba": (
        "responsibleai/agent-hooks at 4f7af786c2757e26711b141e69144b6a336f403b"
    )
}
_TASK = b"""Act as an agent-hooks host. Run the script on standard input, then print one JSON object:
`recorded`, the contexts that the first interceptor was given, and `run`, the run record.
"""


class Scenario(Document):
    input: dict[str, Any]
    tools: list[dict[str, Any]] = []
    model_script: list[dict[str, Any]] = []


class InterceptorRule(Document):
    at: Point
    match: dict[str, Any] = {}
    verdict: dict[str, Any] | None = Field(default=None, alias="return")
    fault: Literal["raise", "malformed_verdict", "mutate"] | None = None

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if (self.verdict is None) == (self.fault is None):
            raise ValueError("it needs exactly one of `return` and `fault`")
        return self


class ApprovalRule(Document):
    match: dict[str, Any] = {}
    resolve: dict[str, Any]


class Composition(Document):
    profile: Literal[
        "sequential/first_deny", "sequential/run_all", "parallel/strictest", "parallel/unanimous"
    ]
    on_approval: Literal["stop", "resume"] | None = None
    on_disagreement: Literal["deny", "approval"] | None = None
    on_transform_conflict: Literal["deny", "approval"] | None = None


class VectorScript(Document):
    """All that a host is given. A misspelt rule would never fire, and the host would be blamed."""

    scenario: Scenario
    interceptor_script: list[InterceptorRule] | None = None
    interceptor_scripts: list[list[InterceptorRule]] | None = None
    approval_script: list[ApprovalRule] | None = None
    mode: Literal["enforce", "evaluate_only"] = "enforce"
    composition: Composition | None = None
    identity_provider: str | None = None
    redact_for_approval: list[str] = []

    @model_validator(mode="after")
    def _has_one_kind_of_script(self) -> Self:
        if (self.interceptor_script is None) == (self.interceptor_scripts is None):
            raise ValueError("it needs exactly one of `interceptor_script` and `interceptor_scripts`")
        return self


class Vector(VectorScript):
    id: Text
    title: str
    spec_clause: str
    part: Text = "unspecified"
    capabilities: tuple[Name, ...] = ()
    expect: Expect


def read_agent_hooks(source: Path, specification: str | None) -> ImportedSuite:
    """Read the agent-hooks test vectors as a suite."""
    paths = sorted(source.glob(VECTOR_FILES), key=lambda path: path.name) if source.is_dir() else [source]
    if not paths:
        raise InputError(f"{source} has no file named {VECTOR_FILES}.", "Name the kit's folder of vectors.")
    cases: dict[str, SuiteCase] = {}
    # What `sha256sum AH-CTK-*.json` prints.
    listing = ""
    for path in paths:
        text = read_text(path)
        case = _case(read_object(path, Vector, text), parse_file(text, path))
        if cases.setdefault(case.identifier, case) is not case:
            raise InputError(f"{path} repeats the id {case.identifier}.", "Remove one of the two files.")
        listing += f"{hashlib.sha256(text.encode()).hexdigest()}  {path.name}\n"
    digest = digest_of(listing.encode(errors="surrogateescape"))
    suite = Suite(
        name="agent-hooks",
        version="agent-hooks/0.1",
        digest=digest,
        size=len(cases),
        specification=specification or _PUBLISHED.get(digest),
    )
    return ImportedSuite(suite, "agent-hooks", {"seconds": 60, "output": "4MiB"}, list(cases.values()))


def _case(vector: Vector, written: dict[str, Any]) -> SuiteCase:
    # As written, since a member that is absent and one that is null mean different things.
    script = {name: written[name] for name in VectorScript.model_fields if name in written}
    return SuiteCase(
        identifier=vector.id,
        files={
            "input/task.md": _TASK,
            "input/stdin": json_bytes(script),
            f"oracle/{EXPECT_FILE}": json_bytes(written["expect"]),
            "oracle/title.txt": f"{vector.title}\nClauses: {vector.spec_clause}\n".encode(),
        },
        tags=[f"part:{vector.part}"],
        requires=vector.capabilities,
    )
