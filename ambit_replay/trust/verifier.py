"""The one gate that every signed statement passes before it is believed."""

from collections.abc import Iterable
from dataclasses import dataclass

from ambit_replay.errors import VerificationError
from ambit_replay.formats.custody import Index, Notice
from ambit_replay.formats.document import iso
from ambit_replay.formats.statement import Predicate, Role
from ambit_replay.store.trees.known_archives import KnownArchives
from ambit_replay.trust.attestation import Attestation, P, authenticate
from ambit_replay.trust.policy import ROLES, Revocation, TrustPolicy
from ambit_replay.trust.time_evidence import NamedInBlobs, ProvenTime, date_statements


@dataclass(frozen=True)
class Party:
    """Someone who signed part of what was verified. `name` is the user's own for them, if they have one."""

    signer: str
    name: str | None
    roles: tuple[Role, ...]
    trusted: bool


@dataclass(frozen=True)
class Overlap:
    """One party in several roles, under one or more of their signers."""

    name: str | None
    signers: tuple[str, ...]
    roles: tuple[Role, ...]


class Verifier:
    """Admits statements under a policy, and remembers who signed in which role."""

    def __init__(
        self, policy: TrustPolicy, *, unknown_signer: bool = False, archives: KnownArchives | None = None
    ) -> None:
        self.policy = policy
        self.archives = archives or KnownArchives()
        self.roots = policy.roots
        self._unknown_signer = unknown_signer
        self._roles: dict[str, set[Role]] = {}
        self._dates: dict[str, ProvenTime] = {}
        # The signer and digest of each notice that an admitted index lists.
        self._listed_notices: set[tuple[str, str]] = set()

    def open(self, raw: bytes, piece: str, expected: type[P], role: Role) -> Attestation[P]:
        attestation = authenticate(raw, piece, expected, roots=self.roots)
        self.admit(attestation, piece, role)
        return attestation

    def admit(self, attestation: Attestation[Predicate], piece: str, role: Role) -> None:
        self.require_unrevoked(attestation, piece)
        signer = attestation.signer
        if not self.policy.trusts(signer, role) and not self._unknown_signer:
            raise self._refusal(signer, piece, role)
        self._roles.setdefault(signer, set()).add(role)
        if isinstance(attestation.predicate, Index):
            self._listed_notices.update((signer, entry.notice) for entry in attestation.predicate.notices)

    def learn_dates(
        self, statements: Iterable[Attestation[Predicate]], named_in_blobs: NamedInBlobs | None = None
    ) -> None:
        """Note how early these, and all that they name, are known to have existed."""
        for digest, dating in date_statements(statements, named_in_blobs).items():
            self._dates[digest] = min(dating, self._dates.get(digest, dating), key=lambda each: each.time)

    def require_unrevoked(self, attestation: Attestation[Predicate], piece: str) -> None:
        """Refuse a statement that rests on a revoked signer, even if unknown signers are allowed."""
        # A notice can be neither dropped nor signed again, so its author's later key answers for it.
        listed = (attestation.signer, attestation.digest) in self._listed_notices
        if listed and isinstance(attestation.predicate, Notice):
            return
        if self.policy.revocations:
            self.learn_dates([attestation])
        chain = (attestation.signer, *attestation.delegates)
        for revocation in self.policy.revocations:
            heirs = [
                heir for key, heir in zip(chain, (*chain[1:], None), strict=True) if key == revocation.signer
            ]
            if all(heir is not None and heir == revocation.successor for heir in heirs):
                continue
            dating = self._dates.get(attestation.digest)
            if not (revocation.keep_before and dating and dating.time < revocation.keep_before):
                raise _revoked(revocation, piece)

    def parties(self) -> tuple[Party, ...]:
        return tuple(self._party(signer, roles) for signer, roles in self._roles.items())

    def overlaps(self) -> tuple[Overlap, ...]:
        found = []
        for party in dict.fromkeys(map(self.policy.party_of, self._roles)):
            signers = tuple(signer for signer in self._roles if signer in party)
            joint = self._party(signers[0], {role for signer in signers for role in self._roles[signer]})
            if len(joint.roles) > 1:
                found.append(Overlap(joint.name, signers, joint.roles))
        return tuple(found)

    def _party(self, signer: str, roles: set[Role]) -> Party:
        status = self.policy.status(signer)
        return Party(
            signer=signer,
            name=status.name if status else None,
            roles=tuple(role for role in ROLES if role in roles),
            trusted=all(self.policy.trusts(signer, role) for role in roles),
        )

    def _refusal(self, signer: str, piece: str, role: Role) -> VerificationError:
        if status := self.policy.status(signer):
            held = ", ".join(each for each in ROLES if each in status.roles)
            return VerificationError(
                f"{piece} is signed by {status.name} ({signer}), trusted as {held} but not as {role}.",
                "If you trust them in that role too, add it with `ambit-replay trust add KEY_FILE --role "
                f"{role}`.",
            )
        return VerificationError(
            f"{piece} is signed by {signer}, whom you do not trust as {role}.",
            "Get their exported key through a channel that you trust, and pass it with --trust FILE; for a "
            "replay, "
            "run `ambit-replay trust add FILE --role replayer`. To check only that nothing has changed "
            "since signing, `verify` and `replay` take --unknown-signer.",
        )


def _revoked(revocation: Revocation, piece: str) -> VerificationError:
    reason = f" ({revocation.reason})" if revocation.reason else ""
    message = f"{piece} rests on {revocation.signer}, which is revoked{reason}."
    if revocation.keep_before:
        message += f" No authority that you have pinned dates it before {iso(revocation.keep_before)}."
    return VerificationError(message, "Have it made again under a key that you trust.")
