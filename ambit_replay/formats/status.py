"""What an author's notices say of a case, and what that means for a run of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from ambit_replay.formats.custody import Notice, Seal, Standing

# The date of a leak that no check bounds, so that no run is from before it.
ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Status:
    """A case's status, as its author's notices give it.

    `notices` are by digest. Their order never matters, so those from several copies can be pooled.
    """

    seal: Seal
    notices: Mapping[str, Notice]

    @property
    def retired_at(self) -> datetime | None:
        return min((each.signed_at for each in self.notices.values() if each.retires), default=None)

    @property
    def leaked_at(self) -> datetime | None:
        return min((each.public_since for each in self.notices.values() if each.public_since), default=None)

    @property
    def holds(self) -> tuple[str, ...]:
        """The holds that have not been released."""
        released = {digest for each in self.notices.values() for digest in each.releases}
        held = (digest for digest, each in self.notices.items() if each.action == "hold")
        return tuple(digest for digest in held if digest not in released)

    @property
    def key(self) -> str | None:
        """The case's key, if anyone may have it."""
        revealed = (each.key for each in self.notices.values() if each.recipient == self.seal.recipient)
        return self.seal.key or next(filter(None, revealed), None)

    @property
    def standing(self) -> Standing:
        return "retired" if self.retired_at else self.seal.standing

    def doubts(self, finished: datetime) -> tuple[str, ...]:
        """The notices that leave a run to an adjudicator, if its plan is older than any retirement."""
        leaks = (
            digest
            for digest, each in self.notices.items()
            # Times are whole seconds. A run is given the second of a reveal, but not that of a leak.
            if (each.leaked_at and finished >= each.leaked_at) or (each.key and finished > each.signed_at)
        )
        return (*self.holds, *leaks)
