"""The base of every stored document: closed, immutable, and with one canonical encoding."""

import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import rfc8785
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainSerializer,
    StringConstraints,
    ValidationError,
)

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import Digest, digest_of
from ambit_replay.formats.strict_json import load_strict_json

MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_SAFE_INTEGER = 2**53 - 1
_PLAIN_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def _not_a_number(value: object) -> object:
    """Refuse a number where a date is expected.

    pydantic would take 20250117 for a count of seconds since 1970.
    """
    if isinstance(value, int | float) or (
        isinstance(value, str) and re.fullmatch(r"[-+.\d]\d*\.?\d*", value)
    ):
        raise ValueError("this is a number; write it as 2025-01-17T00:00:00Z")
    return value


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("in UTC this is outside the years 1 to 9999") from None


Count = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.+@-]*$", max_length=128)]
Timestamp = Annotated[
    AwareDatetime,
    BeforeValidator(_not_a_number),
    AfterValidator(_in_utc),
    PlainSerializer(lambda moment: iso(moment), return_type=str, when_used="json"),
]


def iso(moment: datetime) -> str:
    """Write a moment in ISO 8601, in UTC."""
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def canonical_json(value: Any) -> bytes:
    """Encode a value as RFC 8785 JSON. Integers beyond 2**53 have no such form: carry those as bytes."""
    if _is_plain(value):
        return _PLAIN_ENCODER.encode(value).encode()
    return rfc8785.dumps(value)


def _is_plain(value: Any) -> bool:
    """Whether Python's own encoder, which is far quicker, writes the same bytes as RFC 8785."""
    pending = [value]
    while pending:
        kind = type(value := pending.pop())
        if kind is str:
            continue
        if kind is dict and all(type(key) is str and key.isascii() for key in value):
            pending += value.values()
        elif kind is list:
            pending += value
        elif not (kind is bool or value is None or (kind is int and abs(value) <= MAX_SAFE_INTEGER)):
            return False
    return True


def parse_json(data: bytes, piece: str) -> Any:
    """Parse signed or content-addressed JSON, refusing whatever two parsers could read differently."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise VerificationError(f"{piece} is larger than the limit of {MAX_DOCUMENT_BYTES} bytes.")
    try:
        return load_strict_json(data)
    except RecursionError:
        raise VerificationError(f"{piece} is nested too deeply.") from None
    except ValueError as error:
        raise VerificationError(f"{piece} is not valid JSON: {error}.") from None


def _fail_fast(schema: Any) -> None:
    """Make a schema stop at the first bad item of a list.

    pydantic keeps about a kilobyte for each fault, and two bytes of a list can be one.
    """
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "tuple", "dict"):
            schema["fail_fast"] = True
        inner = [schema.get(key) for key in ("schema", "items_schema", "values_schema", "choices")]
        schema = [*inner, *schema.get("fields", {}).values()]
    for each in schema if isinstance(schema, list) else ():
        _fail_fast(each)


class Document(BaseModel):
    """A stored document. An unknown field is an error, since we cannot vouch for what we cannot read."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        schema = handler(source)
        _fail_fast(handler.resolve_ref_schema(schema))
        return schema

    def to_json(self) -> dict[str, Any]:
        # Leaving out None lets a later version add an optional field without moving any digest.
        return self.model_dump(mode="json", exclude_none=True)

    def to_bytes(self) -> bytes:
        try:
            return canonical_json(self.to_json())
        except ValueError as error:
            raise VerificationError(f"A document has no canonical form: {error}.") from None

    def content_digest(self) -> str:
        return digest_of(self.to_bytes())

    @classmethod
    def from_json(cls, value: Any, piece: str) -> Self:
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(str(part) for part in problem["loc"]) or "the document"
            raise VerificationError(
                f"{piece} is malformed: {place}: {problem['msg']}.",
                "If a newer ambit-replay wrote it, upgrade.",
            ) from None

    @classmethod
    def from_bytes(cls, data: bytes, piece: str) -> Self:
        return cls.from_json(parse_json(data, piece), piece)


class Blob(Document):
    """Stored bytes."""

    digest: Digest
    size: Count


class Archive(Document):
    """A tree, or changes to one: `digest` and `size` are the canonical tar's, `blob` is that tar in zstd."""

    digest: Digest
    size: Count
    blob: Blob
