"""Changes and lists whom the user trusts: the `trust` commands."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError
from ambit_replay.formats.digests import digest_of, short
from ambit_replay.formats.statement import Role
from ambit_replay.options import Options
from ambit_replay.store.config_files import read_text, unknown_name, validate_settings
from ambit_replay.store.files import locked_folder, write_atomically
from ambit_replay.trust.keys import Account, PublicKey, read_exported_keys
from ambit_replay.trust.policy import (
    DEFAULT_ROLES,
    ROLES,
    Revocation,
    TrustedSigner,
    TrustFile,
    home_trust_path,
    is_signer,
    read_home_trust,
)
from ambit_replay.trust.roots import read_root
from ambit_replay.trust.sigstore.keyless import own_accounts
from ambit_replay.trust.verifier import Party


def add_trust(
    key_file: PathLike, *, roles: Sequence[Role] = (), name: str | None = None, options: Options | None = None
) -> Party:
    """Trust the owner of an exported key.

    Args:
        key_file: The file that their `key export` wrote.
        roles: The roles to add. By default, all except replayer and witness.
        name: What to call them. By default, the file's name.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    path = Path(key_file)
    return _add(read_exported_keys(path).signing, roles, name, path.stem, options)


def add_trusted_identity(
    identity: str,
    issuer: str,
    *,
    roles: Sequence[Role] = (),
    name: str | None = None,
    options: Options | None = None,
) -> Party:
    """Trust a keyless signer in more roles: by default, all but replayer and witness."""
    try:
        account = Account(identity, issuer)
    except ValueError as error:
        raise InputError(f"That is not a valid keyless identity: {error}.") from None
    return _add(account, roles, name, identity, options)


def _add(
    who: PublicKey | Account,
    roles: Sequence[Role],
    name: str | None,
    default_name: str,
    options: Options | None,
) -> Party:
    with _trust_to_rewrite(options) as (file, path):
        known = [each for each in file.signers if each.signer == who.fingerprint]
        held = {role for each in known for role in each.roles}.union(roles or DEFAULT_ROLES)
        name = name or (known[0].name if known else default_name)
        others = [each for each in file.signers if each not in known]
        if name not in (each.name for each in known) and name in ("you", *(each.name for each in others)):
            raise InputError(f"Another key is already trusted as {name}.", "Give this one a --name.")
        entry = TrustedSigner.of(name, who, tuple(role for role in ROLES if role in held))
        file.model_copy(update={"signers": (*others, entry)}).write(path)
        return _party(entry)


def remove_trust(who: str, *, options: Options | None = None) -> Party:
    """Stop trusting a signer, given by name or fingerprint."""
    with _trust_to_rewrite(options) as (file, path):
        gone = _entries_of(who, file, path)
        kept = tuple(each for each in file.signers if each not in gone)
        file.model_copy(update={"signers": kept}).write(path)
        return _party(gone[0])


def revoke(
    who: str,
    *,
    keep_before: datetime | str | None = None,
    successor: str | None = None,
    reason: str | None = None,
    options: Options | None = None,
) -> tuple[Revocation, ...]:
    """Refuse all that rests on a key or an identity, given as a signer or by its name in the trust file."""
    with _trust_to_rewrite(options) as (file, path):
        signers = [who] if is_signer(who) else [each.signer for each in _entries_of(who, file, path)]
        fields = {"keep_before": keep_before, "successor": successor, "reason": reason}
        added = [
            validate_settings({"signer": each, **fields}, Revocation, "The revocation") for each in signers
        ]
        kept = [each for each in file.revoked if each.signer not in signers]
        file.model_copy(update={"revoked": (*kept, *added)}).write(path)
        return tuple(added)


def pin_root(root_file: PathLike, *, options: Options | None = None) -> Path:
    """Trust a Sigstore root or a timestamp authority's certificates. Gives the path of the home's copy."""
    source = Path(root_file)
    suffix = "json" if read_root(source).sigstore else "pem"
    data = read_text(source).encode()
    with _trust_to_rewrite(options) as (file, path):
        copy = f"roots/{short(digest_of(data))}.{suffix}"
        write_atomically(path.parent / copy, data)
        file.model_copy(update={"roots": tuple(dict.fromkeys((*file.roots, copy)))}).write(path)
        return path.parent / copy


@dataclass(frozen=True)
class TrustSummary:
    """The home's policy. `file` is where to edit it."""

    file: Path
    signers: tuple[Party, ...]
    revoked: tuple[Revocation, ...]
    roots: tuple[str, ...]
    independent_replays: int
    require_time: bool
    require_witness: bool


def list_trust(*, options: Options | None = None) -> TrustSummary:
    """Return whom you trust, and the rest of your trust policy."""
    with CommandContext(options) as context:
        file, policy, keys = (
            read_home_trust(context.home.path),
            context.keyring.verifier().policy,
            context.keyring.existing_keys(),
        )
        own = [*([keys.signer] if keys else ()), *own_accounts(context.home.path)]
        return TrustSummary(
            file=home_trust_path(context.home.path),
            signers=(*(Party(each, "you", ROLES, trusted=True) for each in own), *map(_party, file.signers)),
            revoked=policy.revocations,
            roots=tuple(root.origin for root in policy.roots),
            independent_replays=policy.independent_replays,
            require_time=policy.require_time,
            require_witness=policy.require_witness,
        )


@contextlib.contextmanager
def _trust_to_rewrite(options: Options | None) -> Iterator[tuple[TrustFile, Path]]:
    with CommandContext(options) as context, locked_folder(context.home.create()):
        yield read_home_trust(context.home.path), home_trust_path(context.home.path)


def _entries_of(who: str, file: TrustFile, path: Path) -> list[TrustedSigner]:
    if found := [each for each in file.signers if who in (each.name, each.signer)]:
        return found
    names = [each.name for each in file.signers]
    raise InputError(f"{path}: {unknown_name('signer', who, names) if names else 'it names no signer.'}")


def _party(entry: TrustedSigner) -> Party:
    return Party(entry.signer, entry.name, entry.roles, trusted=True)
