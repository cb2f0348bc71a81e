"""Whom the user trusts, and in which roles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_args

import tomli_w
from pydantic import AfterValidator, Field

from ambit_replay.formats.document import Document
from ambit_replay.formats.statement import Role
from ambit_replay.store.files import write_atomically
from ambit_replay.store.settings_files import read_settings, read_text
from ambit_replay.trust.keys import holds_public_key, parse_public_key, read_exported_keys

ROLES: tuple[Role, ...] = get_args(Role)
# Trusting someone to replay is what makes their replay independent, so it is never implied.
DEFAULT_ROLES: tuple[Role, ...] = tuple(role for role in ROLES if role != "replayer")


class TrustedSigner(Document):
    name: Annotated[str, Field(min_length=1)]
    key: Annotated[str, AfterValidator(lambda text: parse_public_key(text).encoded)]
    roles: Annotated[tuple[Role, ...], Field(min_length=1)]

    @property
    def signer(self) -> str:
        return parse_public_key(self.key).fingerprint


class TrustFile(Document):
    signers: tuple[TrustedSigner, ...] = Field(default=(), alias="signer")

    def write(self, path: Path) -> None:
        write_atomically(path, tomli_w.dumps(self.to_json()).encode())


def home_trust_path(home: Path) -> Path:
    return home / "trust.toml"


def read_home_trust(home: Path) -> TrustFile:
    path = home_trust_path(home)
    return read_settings(path, TrustFile) if path.exists() else TrustFile()


def read_trust(path: Path) -> TrustFile:
    """A trust file, or an exported key, which is trusted in every role but replayer."""
    if not holds_public_key(read_text(path)):
        return read_settings(path, TrustFile)
    key = read_exported_keys(path).signing.encoded
    return TrustFile(signers=(TrustedSigner(name=path.stem, key=key, roles=DEFAULT_ROLES),))


@dataclass(frozen=True)
class Standing:
    name: str
    roles: frozenset[Role]


class TrustPolicy:
    """The user's own key, their trust file and any files named to the command. Nothing else."""

    def __init__(self, own_signer: str | None, files: Iterable[TrustFile]) -> None:
        self._standings = {own_signer: Standing("you", frozenset(ROLES))} if own_signer else {}
        for entry in (entry for file in files for entry in file.signers):
            known = self._standings.get(entry.signer, Standing(entry.name, frozenset()))
            self._standings[entry.signer] = Standing(known.name, known.roles.union(entry.roles))

    @classmethod
    def load(cls, home: Path, own_signer: str | None, extra: Sequence[Path]) -> "TrustPolicy":
        return cls(own_signer, [read_home_trust(home), *map(read_trust, extra)])

    def standing(self, signer: str) -> Standing | None:
        return self._standings.get(signer)

    def trusts(self, signer: str, role: Role) -> bool:
        standing = self.standing(signer)
        return standing is not None and role in standing.roles
