"""The in-toto Statement (v1) around everything that is signed."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ambit_replay.formats.digests import Digest, to_hex
from ambit_replay.formats.document import Document, Timestamp

Role = Literal["author", "runner", "judge", "adjudicator", "replayer", "witness"]
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
MAX_DELEGATIONS = 100


def predicate_type(noun: str) -> str:
    """Return a statement's type. It is the same in every format version, since users pass it to cosign."""
    return f"urn:ambit-replay:{noun}:1"


class DelegatedKey(Document):
    """A key that signs for someone else. `proof` holds signed delegations, from that signer to this key."""

    key: str
    proof: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_DELEGATIONS)]


class Predicate(Document):
    """What a signer says. It may be published, so it names protected content only by salted digests."""

    type_uri: ClassVar[str]

    # The format version, of this statement and of all that it names. Version 1 does not state it.
    version: Literal[2] | None = None
    # The signer's own word. A timestamp or log entry beside the signature is better evidence.
    signed_at: Timestamp
    # The public key, so that a stranger's file can be checked for damage. It confers no trust.
    # Absent where a certificate is beside the signature.
    signer_key: str | DelegatedKey | None = None

    def subjects(self) -> dict[str, str]:
        """The names and digests of what this is about."""
        raise NotImplementedError

    def subject_list(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "digest": {"sha256": to_hex(digest)}} for name, digest in self.subjects().items()
        ]

    def to_statement(self) -> dict[str, Any]:
        return {
            "_type": STATEMENT_TYPE,
            "subject": self.subject_list(),
            "predicateType": self.type_uri,
            "predicate": self.to_json(),
        }


class Delegation(Predicate):
    """Lets a key sign as this signer: their next key, or that of one command that signs keylessly."""

    type_uri: ClassVar[str] = predicate_type("delegation")

    to_key: Digest

    def subjects(self) -> dict[str, str]:
        return {"key": self.to_key}


class Statement(Document):
    """An in-toto statement: a predicate, and the subjects that it is about."""

    statement_type: Literal["https://in-toto.io/Statement/v1"] = Field(alias="_type")
    subject: list[dict[str, Any]]
    predicate_type: str = Field(alias="predicateType")
    predicate: dict[str, Any]
