"""How early a statement is known to have existed."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from ambit_replay.formats.document import iso
from ambit_replay.formats.statement import Predicate
from ambit_replay.trust.attestation import Attestation

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
# Gives the digests that a statement names by way of a blob.
NamedInBlobs = Callable[[Predicate], Iterable[str]]


@dataclass(frozen=True)
class ProvenTime:
    """A moment by which a statement is proven to have existed.

    `through` is the statement that was witnessed then: this one, or one that names it by digest.
    """

    time: datetime
    through: Attestation[Predicate]


@dataclass(frozen=True)
class TimeEvidence:
    """What is known of when a statement was signed. Only `existed_by` is more than its signer's word.

    If another statement that names it dates it earlier, `through` says which, and the evidence is that one's.
    """

    of: str
    claimed: str
    existed_by: str | None
    # "timestamp", "log entry" or both, and the root that they hold under.
    kinds: tuple[str, ...]
    root: str | None
    through: str | None
    unpinned_timestamps: int


def evidence_of_time(statements: Mapping[str, Attestation[Predicate]]) -> tuple[TimeEvidence, ...]:
    """Say what is known of when each statement was signed.

    `statements` are given by the words that name them to the user.
    """
    dates, names = date_statements(statements.values()), {each.digest: of for of, each in statements.items()}
    found = []
    for of, statement in statements.items():
        dating, own = dates.get(statement.digest), _own_dating(statement)
        dating = own if own and dating and own.time == dating.time else dating
        source = dating.through if dating else statement
        found.append(
            TimeEvidence(
                of=of,
                claimed=iso(statement.predicate.signed_at),
                existed_by=iso(dating.time) if dating else None,
                kinds=tuple(dict.fromkeys(each.kind for each in source.timestamps)),
                root=next((each.root for each in source.timestamps), None),
                through=None if source is statement else names[source.digest],
                unpinned_timestamps=statement.unpinned_timestamps,
            )
        )
    return tuple(found)


def _own_dating(statement: Attestation[Predicate]) -> ProvenTime | None:
    times = [each.time for each in statement.timestamps if each.time]
    return ProvenTime(min(times), statement) if times else None


def date_statements(
    statements: Iterable[Attestation[Predicate]], named_in_blobs: NamedInBlobs | None = None
) -> dict[str, ProvenTime]:
    """Find the earliest proven time of each statement.

    By digest, with all that they name. Nothing can name what does not yet exist, whoever signs.
    """
    known = {each.digest: each for each in statements}
    dates: dict[str, ProvenTime] = {}
    for dating in sorted(filter(None, map(_own_dating, known.values())), key=lambda each: each.time):
        pending = [dating.through.digest]
        while pending:
            digest = pending.pop()
            if digest not in dates and digest in known:
                pending += _DIGEST.findall(known[digest].predicate.model_dump_json())
                pending += named_in_blobs(known[digest].predicate) if named_in_blobs else ()
            dates.setdefault(digest, dating)
    return dates
