"""age encryption. Stock `age` opens whatever is written here."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import pyrage

from ambit_replay.errors import InputError, VerificationError
from ambit_replay.store.trees.archives import ChunkStream
from ambit_replay.store.trees.entries import CHUNK_BYTES
from ambit_replay.store.trees.expansion_limits import skippable_header

_LEAST_PADDED_BYTES = 4096


class SecretKey:
    """An X25519 identity: a person's, or a case's. It also opens what the keys that it replaced did."""

    def __init__(self, identity: pyrage.x25519.Identity, *replaced: pyrage.x25519.Identity) -> None:
        self._identities = [identity, *replaced]
        self.recipients = tuple(str(each.to_public()) for each in self._identities)
        self.recipient = self.recipients[0]

    @classmethod
    def generate(cls) -> "SecretKey":
        return cls(pyrage.x25519.Identity.generate())

    @classmethod
    def parse(cls, text: str) -> "SecretKey":
        try:
            return cls(*map(pyrage.x25519.Identity.from_str, text.split() or [""]))
        except pyrage.IdentityError:
            raise ValueError("it is not an age key") from None

    def reveal(self) -> str:
        return "\n".join(map(str, self._identities))

    def rotated(self) -> "SecretKey":
        return SecretKey(pyrage.x25519.Identity.generate(), *self._identities)

    def decrypt(self, ciphertext: bytes, piece: str) -> bytes:
        try:
            return bytes(pyrage.decrypt(ciphertext, self._identities))
        except (pyrage.DecryptError, OSError):
            raise _unopenable(piece) from None

    def decrypt_chunks(self, ciphertext: Iterable[bytes], piece: str) -> Iterator[bytes]:
        """Decrypt a stream.

        Nothing is given out until all of it has been authenticated.
        """
        chunks = iter(ciphertext)
        first, second = next(chunks, b""), next(chunks, None)
        if second is None:
            yield self.decrypt(first, piece)
            return
        with _spooled(chain((first, second), chunks)) as source, tempfile.TemporaryFile() as plain:
            try:
                pyrage.decrypt_io(source, plain, self._identities)
            except (pyrage.DecryptError, OSError):
                raise _unopenable(piece) from None
            yield from _rewound(plain)


def encrypt(data: bytes, recipient: str) -> bytes:
    return bytes(pyrage.encrypt(data, [_parse_recipient(recipient)]))


def encrypt_chunks(plain: Iterable[bytes], recipient: str) -> Iterator[bytes]:
    chunks = iter(plain)
    first, second = next(chunks, b""), next(chunks, None)
    if second is None:
        yield encrypt(first, recipient)
        return
    with _spooled(chain((first, second), chunks)) as source, tempfile.TemporaryFile() as ciphertext:
        pyrage.encrypt_io(source, ciphertext, [_parse_recipient(recipient)])
        # pyrage hides a failure of its last write, so a full disk would pass unseen.
        if ciphertext.tell() <= source.tell():
            raise OSError(f"The encrypted copy in {tempfile.gettempdir()} was cut short")
        yield from _rewound(ciphertext)


def _parse_recipient(recipient: str) -> pyrage.x25519.Recipient:
    try:
        return pyrage.x25519.Recipient.from_str(recipient)
    except pyrage.RecipientError:
        raise InputError(f"{recipient} is not an age public key.", "Ask for a fresh copy of it.") from None


def _spooled(chunks: Iterable[bytes]) -> IO[bytes]:
    """Write a stream to a temporary file.

    pyrage would turn an error raised while it reads into one of its own, so it is given a file.
    """
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        shutil.copyfileobj(ChunkStream(chunks), file, CHUNK_BYTES)
    except BaseException:
        file.close()
        raise
    file.seek(0)
    return file


def _rewound(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def _unopenable(piece: str) -> VerificationError:
    return VerificationError(f"{piece} cannot be decrypted: it is damaged, or was made for another key.")


def padded(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Pad compressed data to hide its exact size.

    A ciphertext's size is public, and could give away a known file, or how many criteria were missed.

    So it is rounded up, with a frame that zstd skips: to a power of two, or from 1 MiB to an eighth of one.
    """
    chunks = iter(frames)
    last, size = next(chunks), len(skippable_header(0))
    for chunk in chunks:
        yield last
        last, size = chunk, size + len(last)
    size += len(last)
    step = max(_LEAST_PADDED_BYTES, 1 << (size - 1).bit_length())
    if step > CHUNK_BYTES:
        step = min(step // 16, 2**30)
    padding = -size % step
    # One chunk for a small file, which is then encrypted in memory.
    yield last + skippable_header(padding) + bytes(padding % CHUNK_BYTES)
    for _ in range(padding // CHUNK_BYTES):
        yield bytes(CHUNK_BYTES)
