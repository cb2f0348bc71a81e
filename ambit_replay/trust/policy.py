"""Whom the user trusts, in which roles, and what more they ask of a result."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self, get_args

import tomli_w
from pydantic import AfterValidator, Field, model_validator

from ambit_replay.errors import InputError
from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Count, Document, Timestamp
from ambit_replay.formats.statement import Role
from ambit_replay.store.config_files import read_settings, read_text
from ambit_replay.store.files import write_atomically
from ambit_replay.trust.keys import Account, PublicKey, holds_public_key, parse_public_key, read_exported_keys
from ambit_replay.trust.roots import Root, holds_root, public_root, read_root

ROLES: tuple[Role, ...] = get_args(Role)
# Trusting someone to replay or to witness is what makes their word independent, so it is never implied.
DEFAULT_ROLES: tuple[Role, ...] = tuple(role for role in ROLES if role not in ("replayer", "witness"))
_FINGERPRINT = re.compile(r"sha256:[0-9a-f]{64}")


def is_signer(text: str) -> bool:
    """Whether it is a key's fingerprint, or `IDENTITY via ISSUER`."""
    try:
        return bool(_FINGERPRINT.fullmatch(text) or Account.parse(text))
    except ValueError:
        return False


def _signer(text: str) -> str:
    if not is_signer(text):
        raise ValueError("it is neither a key's whole fingerprint nor `IDENTITY via ISSUER`")
    return text


def _key(text: str) -> str:
    return text if _FINGERPRINT.fullmatch(text) else parse_public_key(text).encoded


class TrustedSigner(Document):
    """One signer in a trust file.

    Entries of one name, in one file, are one party.
    """

    name: Annotated[str, Field(min_length=1)]
    key: Annotated[str, AfterValidator(_key)] | None = None
    identity: str | None = None
    issuer: str | None = None
    roles: Annotated[tuple[Role, ...], Field(min_length=1)]

    @classmethod
    def of(cls, name: str, who: PublicKey | Account, roles: tuple[Role, ...]) -> Self:
        if isinstance(who, Account):
            return cls(name=name, identity=who.identity, issuer=who.issuer, roles=roles)
        return cls(name=name, key=who.encoded, roles=roles)

    @model_validator(mode="after")
    def _names_one_signer(self) -> Self:
        if not (bool(self.key) != bool(self.identity) == bool(self.issuer) and self.signer):
            raise ValueError("give either `key`, or both `identity` and `issuer`")
        return self

    @property
    def signer(self) -> str:
        if not self.key:
            return Account(self.identity or "", self.issuer or "").fingerprint
        return self.key if _FINGERPRINT.fullmatch(self.key) else parse_public_key(self.key).fingerprint


class Revocation(Document):
    """Refuses a key or an identity, and every key that it was rotated to except `successor`."""

    signer: Annotated[str, AfterValidator(_signer)]
    # What a pinned authority dates before this still stands.
    keep_before: Timestamp | None = None
    successor: Digest | None = None
    reason: str | None = None


class TrustFile(Document):
    """The contents of a trust file."""

    independent_replays: Count = 0
    # Whether each seal and plan needs a time from a pinned authority.
    require_time: bool = False
    # Whether a result needs a trusted witness who has no other role in it.
    require_witness: bool = False
    # Files, relative to this one, of Sigstore roots and of timestamp authorities' certificates.
    roots: tuple[str, ...] = ()
    public_sigstore: bool = True
    signers: tuple[TrustedSigner, ...] = Field(default=(), alias="signer")
    revoked: tuple[Revocation, ...] = ()

    def write(self, path: Path) -> None:
        table = self.model_dump(mode="json", exclude_defaults=True)
        write_atomically(path, tomli_w.dumps(table).encode())

    def beside(self, path: Path) -> Self:
        return self.model_copy(update={"roots": tuple(str(path.parent / root) for root in self.roots)})


def home_trust_path(home: Path) -> Path:
    return home / "trust.toml"


def read_home_trust(home: Path) -> TrustFile:
    path = home_trust_path(home)
    return read_settings(path, TrustFile) if path.exists() else TrustFile()


def read_trust(path: Path) -> TrustFile:
    """A trust file, a root, or an exported key, which is trusted in every role but replayer and witness."""
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.", "Name a trust file, an exported key or a root.")
    if holds_root(text):
        read_root(path)
        return TrustFile(roots=(str(path),))
    if not holds_public_key(text):
        return read_settings(path, TrustFile).beside(path)
    return TrustFile(signers=(TrustedSigner.of(path.stem, read_exported_keys(path).signing, DEFAULT_ROLES),))


@dataclass(frozen=True)
class SignerStatus:
    """The name and roles that the user has given a signer."""

    name: str
    roles: frozenset[Role]


class TrustPolicy:
    """Whom the user trusts.

    The user's own key, their trust file and any files named to the command. Nothing else.

    Trust adds up over the files. So do revocations and demands: the strictest holds.
    """

    def __init__(self, own_signer: str | None, files: Iterable[TrustFile], own_accounts: Sequence[str] = ()):
        self._files = files = list(files)
        own = [*([own_signer] if own_signer else ()), *own_accounts]
        self._statuses = dict.fromkeys(own, SignerStatus("you", frozenset(ROLES)))
        self._parties: dict[str, frozenset[str]] = {}
        self._unite(own)
        for file in files:
            first_of_name: dict[str, str] = {}
            for entry in file.signers:
                known = self._statuses.get(entry.signer, SignerStatus(entry.name, frozenset()))
                self._statuses[entry.signer] = SignerStatus(known.name, known.roles.union(entry.roles))
                self._unite([first_of_name.setdefault(entry.name, entry.signer), entry.signer])
        self.revocations = tuple(each for file in files for each in file.revoked)
        self.independent_replays = max((file.independent_replays for file in files), default=0)
        self.require_time = any(file.require_time for file in files)
        self.require_witness = any(file.require_witness for file in files)

    @classmethod
    def load(
        cls, home: Path, own_signer: str | None, extra: Sequence[Path], own_accounts: Sequence[str] = ()
    ) -> "TrustPolicy":
        files = [read_home_trust(home).beside(home_trust_path(home)), *map(read_trust, extra)]
        return cls(own_signer, files, own_accounts)

    @functools.cached_property
    def roots(self) -> tuple[Root, ...]:
        pinned = [read_root(Path(root)) for file in self._files for root in file.roots]
        return (*pinned, *([public_root()] if all(file.public_sigstore for file in self._files) else ()))

    def status(self, signer: str) -> SignerStatus | None:
        return self._statuses.get(signer)

    def trusts(self, signer: str, role: Role) -> bool:
        status = self.status(signer)
        return status is not None and role in status.roles

    def party_of(self, signer: str) -> frozenset[str]:
        """Every signer known to be the same party as this one."""
        return self._parties.get(signer, frozenset([signer]))

    def _unite(self, signers: Sequence[str]) -> None:
        party = frozenset[str]().union(*map(self.party_of, signers))
        self._parties |= dict.fromkeys(party, party)
