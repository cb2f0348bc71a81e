"""Write-once files named by their SHA-256, and checked against it whenever they are read."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.digests import digest_of, from_hex, to_hex
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Archive, Blob
from ambit_replay.store.files import create_file, open_piece, partial_path, read_piece, write_atomically

# A large blob is shared by a hard link where it can be. Damage to it then shows in both places.
_LINK_FROM_BYTES = 64 * 2**20

_READ_BYTES = 2**20


class Blobs:
    """The blobs under `ROOT/blobs/sha256`. `piece` names a blob to the user if it is wrong."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "blobs" / "sha256"
        self._prefix = f"{self.folder}/"

    def path(self, digest: str) -> Path:
        return self.folder / to_hex(digest)

    def has(self, digest: str) -> bool:
        return os.path.lexists(self._prefix + to_hex(digest))

    def put(self, data: bytes) -> Blob:
        blob = Blob(digest=digest_of(data), size=len(data))
        if not self.is_intact(blob):
            write_atomically(self._prefix + to_hex(blob.digest), data)
        return blob

    def put_chunks(self, chunks: Iterable[bytes]) -> Blob:
        chunks = iter(chunks)
        first, second = next(chunks, b""), next(chunks, None)
        if second is None:
            return self.put(first)
        partial = partial_path(self.folder)
        hasher, size = hashlib.sha256(), 0
        try:
            with create_file(partial) as file:
                for chunk in chain((first, second), chunks):
                    hasher.update(chunk)
                    size += file.write(chunk)
            blob = Blob(digest=from_hex(hasher.hexdigest()), size=size)
            os.replace(partial, self.path(blob.digest))
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        return blob

    def copy_from(self, source: "Blobs", blob: Blob, piece: str) -> None:
        if source.root == self.root or self._is_link_to(source, blob) or self.is_intact(blob):
            return
        if blob.size < _LINK_FROM_BYTES or not self._link_from(source, blob):
            self.put_chunks(source.chunks(blob, piece))

    def as_held(self, archive: Archive) -> Archive:
        """Return an archive with the blob that holds its tree here."""
        return archive

    def copy_archive_from(self, source: "Blobs", archive: Archive, piece: str) -> None:
        held = source.as_held(archive)
        if held != archive and self.is_intact(archive.blob):
            return
        self.copy_from(source, held.blob, piece)
        if held != archive:
            self.note_repacked(archive, held.blob, piece)

    def note_repacked(self, archive: Archive, repacked: Blob, piece: str) -> None:
        """Note that a tree is here in another blob than the signed one, if this folder may have it so."""
        raise InputError(
            f"{piece} came from a kit, and is no longer compressed as its author signed it.",
            "Name the author's bundle, which has the signed bytes.",
        )

    def _is_link_to(self, source: "Blobs", blob: Blob) -> bool:
        """Whether an earlier copy is the source's very file, which no new copy could improve on."""
        try:
            paths = (each._prefix + to_hex(blob.digest) for each in (self, source))
            return blob.size >= _LINK_FROM_BYTES and os.path.samestat(*map(os.lstat, paths))
        except OSError:
            return False

    def _link_from(self, source: "Blobs", blob: Blob) -> bool:
        partial = partial_path(self.folder)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            os.link(source.path(blob.digest), partial, follow_symlinks=False)
            os.replace(partial, self.path(blob.digest))
        except OSError:
            return False
        finally:
            partial.unlink(missing_ok=True)
        return True

    def read(self, digest: str, piece: str, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
        data = read_piece(self._prefix + to_hex(digest), piece, limit)
        if digest_of(data) != digest:
            raise self._changed(digest, piece)
        return data

    def chunks(self, blob: Blob, piece: str) -> Iterator[bytes]:
        """A blob's bytes. The check comes last, so use nothing until the stream has ended."""
        hasher = hashlib.sha256()
        with open_piece(self._prefix + to_hex(blob.digest), piece) as file:
            if os.fstat(file.fileno()).st_size != blob.size:
                raise self._changed(blob.digest, piece)
            for offset in range(0, blob.size, _READ_BYTES):
                chunk = file.read(min(_READ_BYTES, blob.size - offset))
                hasher.update(chunk)
                yield chunk
        if from_hex(hasher.hexdigest()) != blob.digest:
            raise self._changed(blob.digest, piece)

    def check(self, blob: Blob, piece: str) -> None:
        for _ in self.chunks(blob, piece):
            pass

    def is_intact(self, blob: Blob) -> bool:
        if not self.has(blob.digest):
            return False
        try:
            self.check(blob, "A blob")
        except VerificationError:
            return False
        return True

    def _changed(self, digest: str, piece: str) -> VerificationError:
        return VerificationError(
            f"{piece} has been changed: {self.path(digest)} does not match its digest.", "Get a fresh copy."
        )


class RepackedBlobs(Blobs):
    """Blobs in which a tree may be held in another compression than its author's.

    A kit's trees are compressed again as it is opened, and another version of zstd may write other bytes.
    The tree's own digest is signed too, and is checked whenever it is read, so a note needs no trust.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._notes = root / "repacked"

    def as_held(self, archive: Archive) -> Archive:
        if self.has(archive.blob.digest) or not (note := self.note_path(archive)).exists():
            return archive
        piece = "The note of a repacked tree"
        blob = Blob.from_bytes(read_piece(note, piece, MAX_DOCUMENT_BYTES), piece)
        return archive.model_copy(update={"blob": blob})

    def note_repacked(self, archive: Archive, repacked: Blob, piece: str) -> None:
        # A damaged copy would hide the good one. Only its name can show damage: it may be another case's.
        digest, path = archive.blob.digest, self.path(archive.blob.digest)
        if self.has(digest) and not self.is_intact(Blob(digest=digest, size=path.lstat().st_size)):
            path.unlink()
        write_atomically(self.note_path(archive), repacked.to_bytes())

    def note_path(self, archive: Archive) -> Path:
        """Return the path of a tree's note. It goes by the tree, since any case can name any blob."""
        return self._notes / to_hex(archive.digest)
