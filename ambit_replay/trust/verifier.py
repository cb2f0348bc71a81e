"""The one gate that every signed statement passes before it is believed."""

from dataclasses import dataclass

from ambit_replay.errors import VerificationError
from ambit_replay.formats.statement import Predicate, Role
from ambit_replay.trust.attestation import Attestation, P, authenticate
from ambit_replay.trust.policy import ROLES, TrustPolicy


@dataclass(frozen=True)
class Party:
    """Someone who signed part of what was verified. `name` is the user's own for them, if they have one."""

    signer: str
    name: str | None
    roles: tuple[Role, ...]
    trusted: bool


class Verifier:
    """Admits statements under a policy, and remembers who signed in which role."""

    def __init__(self, policy: TrustPolicy, *, unknown_signer: bool = False) -> None:
        self.policy = policy
        self._unknown_signer = unknown_signer
        self._roles: dict[str, set[Role]] = {}

    def open(self, raw: bytes, piece: str, expected: type[P], role: Role) -> Attestation[P]:
        attestation = authenticate(raw, piece, expected)
        self.admit(attestation, piece, role)
        return attestation

    def admit(self, attestation: Attestation[Predicate], piece: str, role: Role) -> None:
        signer = attestation.signer
        if not self.policy.trusts(signer, role) and not self._unknown_signer:
            raise self._refusal(signer, piece, role)
        self._roles.setdefault(signer, set()).add(role)

    def parties(self) -> tuple[Party, ...]:
        return tuple(self._party(signer, roles) for signer, roles in self._roles.items())

    def _party(self, signer: str, roles: set[Role]) -> Party:
        standing = self.policy.standing(signer)
        return Party(
            signer=signer,
            name=standing.name if standing else None,
            roles=tuple(role for role in ROLES if role in roles),
            trusted=all(self.policy.trusts(signer, role) for role in roles),
        )

    def _refusal(self, signer: str, piece: str, role: Role) -> VerificationError:
        if standing := self.policy.standing(signer):
            held = ", ".join(each for each in ROLES if each in standing.roles)
            return VerificationError(
                f"{piece} is signed by {standing.name} ({signer}), trusted as {held} but not as {role}.",
                f"If they may be, add the role with `ambit-replay trust add KEY_FILE --role {role}`.",
            )
        return VerificationError(
            f"{piece} is signed by {signer}, whom you do not trust as {role}.",
            "Get their exported key by a way that you trust, and pass it with --trust FILE. To check only "
            "that nothing has changed since signing, `verify` and `replay` take --unknown-signer.",
        )
