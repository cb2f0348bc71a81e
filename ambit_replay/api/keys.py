"""`key` and `trust`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.errors import InputError
from ambit_replay.formats.statement import Role
from ambit_replay.options import Options
from ambit_replay.store.files import locked_folder, write_atomically
from ambit_replay.store.settings_files import unknown_name
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.keys import read_exported_keys
from ambit_replay.trust.policy import (
    DEFAULT_ROLES,
    ROLES,
    TrustedSigner,
    TrustFile,
    home_trust_path,
    read_home_trust,
)
from ambit_replay.trust.verifier import Party
from ambit_replay.workbench import Workbench


@dataclass(frozen=True)
class OwnKey:
    """The public side of the user's keys. `exported` is the text that `export_key` writes."""

    fingerprint: str
    recipient: str | None
    exported: str

    @classmethod
    def of(cls, identity: Identity) -> "OwnKey":
        return cls(identity.signer, identity.public.recipient, identity.public.to_text())


def show_key(*, options: Options | None = None) -> OwnKey:
    with Workbench(options) as bench:
        return OwnKey.of(bench.identity())


def export_key(output: PathLike, *, options: Options | None = None) -> OwnKey:
    """Write the user's public keys, making the keys if there are none."""
    with Workbench(options) as bench:
        key = OwnKey.of(bench.identity())
        _write_key_file(Path(output), key.exported, private=False)
        return key


def back_up_key(output: PathLike, *, options: Options | None = None) -> OwnKey:
    """Write the user's private keys, in the form that `AMBIT_REPLAY_KEY` takes."""
    with Workbench(options) as bench:
        _write_key_file(Path(output), bench.identity().to_secret_text(), private=True)
        return OwnKey.of(bench.identity())


def add_trust(
    key_file: PathLike, *, roles: Sequence[Role] = (), name: str | None = None, options: Options | None = None
) -> Party:
    """Trust an exported key in more roles: by default, all but replayer."""
    key = read_exported_keys(Path(key_file)).signing
    with Workbench(options) as bench, locked_folder(bench.private_home()):
        signers = read_home_trust(bench.home).signers
        known = [each for each in signers if each.signer == key.fingerprint]
        held = {role for each in known for role in each.roles}.union(roles or DEFAULT_ROLES)
        entry = TrustedSigner(
            name=name or (known[0].name if known else Path(key_file).stem),
            key=key.encoded,
            roles=tuple(role for role in ROLES if role in held),
        )
        others = [each for each in signers if each not in known]
        if entry.name in ("you", *(each.name for each in others)):
            raise InputError(f"Another key is already trusted as {entry.name}.", "Give this one a --name.")
        TrustFile(signers=(*others, entry)).write(home_trust_path(bench.home))
        return _party(entry)


def remove_trust(who: str, *, options: Options | None = None) -> Party:
    """Stop trusting a signer, given by name or fingerprint."""
    with Workbench(options) as bench, locked_folder(bench.private_home()):
        signers = read_home_trust(bench.home).signers
        gone = [each for each in signers if who in (each.name, each.signer)]
        if not gone:
            problem = (
                unknown_name("signer", who, [each.name for each in signers]) if signers else "it is empty."
            )
            raise InputError(f"{home_trust_path(bench.home)}: {problem}")
        TrustFile(signers=tuple(each for each in signers if each not in gone)).write(
            home_trust_path(bench.home)
        )
        return _party(gone[0])


def list_trust(*, options: Options | None = None) -> tuple[Party, ...]:
    with Workbench(options) as bench:
        own = bench.existing_identity()
        yourself = [Party(own.signer, "you", ROLES, trusted=True)] if own else []
        return (*yourself, *map(_party, read_home_trust(bench.home).signers))


def _party(entry: TrustedSigner) -> Party:
    return Party(entry.signer, entry.name, entry.roles, trusted=True)


def _write_key_file(path: Path, text: str, *, private: bool) -> None:
    if path.exists() and not (
        path.is_file() and path.stat().st_size in (0, len(text)) and path.read_bytes() in (b"", text.encode())
    ):
        raise InputError(f"{path} already holds something else.", "Name a new file, or remove that one.")
    write_atomically(path, text.encode(), private=private)
