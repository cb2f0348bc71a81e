"""Shows, exports, backs up, protects and rotates the user's keys: the `key` commands."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError
from ambit_replay.options import Options
from ambit_replay.store.files import write_atomically
from ambit_replay.trust.identity import KEY_VARIABLE, Identity, find_identity, identity_path, lock_identity
from ambit_replay.trust.rotation import rotated


@dataclass(frozen=True)
class OwnKey:
    """The public side of the user's keys. `exported` is the text that `export_key` writes.

    `fingerprint` names the user for good. `latest` is the key in use, if they have rotated it.
    """

    fingerprint: str
    recipient: str | None
    exported: str
    latest: str | None = None

    @classmethod
    def of(cls, identity: Identity) -> "OwnKey":
        public = identity.public
        return cls(
            identity.signer,
            public.recipient,
            public.to_text(),
            public.latest.fingerprint if public.latest else None,
        )


@dataclass(frozen=True)
class Rotation:
    """The outcome of rotating a key.

    `replaced` is the fingerprint of the key that signed until now.
    """

    key: OwnKey
    replaced: str


def show_key(*, options: Options | None = None) -> OwnKey:
    """Return your public keys. The keys are created if you have none."""
    with CommandContext(options) as context:
        return OwnKey.of(context.keyring.existing_identity() or context.keyring.keys())


def export_key(output: PathLike, *, options: Options | None = None) -> OwnKey:
    """Write your public keys to a file. The keys are created if you have none.

    Args:
        output: The file to write.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    key = show_key(options=options)
    _write_key_file(Path(output), key.exported, private=False)
    return key


def back_up_key(output: PathLike, *, options: Options | None = None) -> OwnKey:
    """Write the user's private keys, in the form that `AMBIT_REPLAY_KEY` takes. A passphrase stays on."""
    with CommandContext(options) as context:
        keys = context.keyring.keys()
        _write_key_file(Path(output), keys.to_kept_text(), private=True)
        return OwnKey.of(keys)


def protect_key(passphrase: str | None, *, options: Options | None = None) -> OwnKey:
    """Encrypt the home's private keys with a passphrase or, given None, take it off."""
    if passphrase == "":
        raise InputError("The new passphrase is empty.", "Type one at a terminal, or use --from-file FILE.")
    with _keys_to_rewrite(options) as (keys, path):
        write_atomically(path, keys.to_secret_text(passphrase).encode(), private=True)
        return OwnKey.of(keys)


def rotate_key(*, encryption: bool = False, options: Options | None = None) -> Rotation:
    """Sign with a new key from now on, as the same signer. With `encryption`, renew that key too."""
    with _keys_to_rewrite(options) as (keys, path):
        renewed = rotated(keys, encryption=encryption)
        write_atomically(path, renewed.to_secret_text(keys.passphrase).encode(), private=True)
        return Rotation(OwnKey.of(renewed), keys.unlock().key.fingerprint)


@contextlib.contextmanager
def _keys_to_rewrite(options: Options | None) -> Iterator[tuple[Identity, Path]]:
    if os.environ.get(KEY_VARIABLE, "").strip():
        raise InputError(
            f"Your keys come from {KEY_VARIABLE}, which cannot be changed from here.",
            "Do this in the home that holds them, and set the variable again from `ambit-replay key backup`.",
        )
    with CommandContext(options) as context:
        made = context.keyring.keys()
        with lock_identity(context.home.path):
            # Another command may have rewritten them before the lock was had.
            yield (
                find_identity(context.home.path, context.options.passphrase) or made,
                identity_path(context.home.path),
            )


def _write_key_file(path: Path, text: str, *, private: bool) -> None:
    if path.exists() and not (
        path.is_file() and path.stat().st_size in (0, len(text)) and path.read_bytes() in (b"", text.encode())
    ):
        raise InputError(f"{path} already holds something else.", "Name a new file, or remove that one.")
    write_atomically(path, text.encode(), private=private)
