"""Where each piece of a result is kept. Every piece but the result itself is written once."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import digest_of, short, to_hex
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES
from ambit_replay.formats.result import Result, Withheld
from ambit_replay.formats.statement import Predicate
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import is_vacant, read_piece, require_no_links, write_atomically
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES, Attestation, P, authenticate

SUFFIX = ".sigstore.json"
Root = Literal["plan", "result", "countersignature"]
# "cases" has seals, grants, indexes and notices, and "superseded" has earlier results.
Shelf = Literal["cases", "runs", "verdicts", "superseded"]


class ResultFolder:
    def __init__(self, path: Path) -> None:
        require_no_links(path, "*", "blobs/*", "replays/*")
        self.path = path
        self.blobs = Blobs(path)
        self.withheld_path = path / "withheld.json"
        self.replays_path = path / "replays"

    @classmethod
    def is_at(cls, path: Path) -> bool:
        """Whether `path` is a result, or what is left of one."""
        return any((path / f"{root}{SUFFIX}").exists() for root in ("plan", "result"))

    def root_path(self, root: Root) -> Path:
        return self.path / f"{root}{SUFFIX}"

    def shelf_path(self, shelf: Shelf, digest: str) -> Path:
        return self.path / shelf / f"{to_hex(digest)}{SUFFIX}"

    def read_root(self, root: Root, expected: type[P]) -> Attestation[P]:
        path = self.root_path(root)
        return authenticate(
            read_piece(path, f"The {root}", MAX_ATTESTATION_BYTES), f"The {root} {path}", expected
        )

    def write_root(self, root: Root, attestation: Attestation[Predicate]) -> None:
        write_atomically(self.root_path(root), attestation.raw)

    def replace_result(self, result: Attestation[Result], previous: Attestation[Result] | None) -> None:
        if previous:
            self.shelve("superseded", previous)
            self.set_replays_aside(previous.digest)
        self.write_root("result", result)

    def replays(self) -> list[Path]:
        """An empty folder is a replay that is only about to be made."""
        return [path for path in sorted(self.replays_path.glob("[!.]*")) if not is_vacant(path)]

    def set_replays_aside(self, result: str) -> None:
        """A replay is of one result. Once that is superseded it is kept, but no longer verified."""
        aside = self.replays_path / f".of-{short(result)}"
        for replay in self.replays():
            aside.mkdir(exist_ok=True)
            replay.rename(aside / replay.name)

    def shelve(self, shelf: Shelf, attestation: Attestation[Predicate]) -> None:
        write_atomically(self.shelf_path(shelf, attestation.digest), attestation.raw)

    def read_shelf(self, shelf: Shelf, noun: str, *expected: type[P]) -> Iterator[tuple[str, Attestation[P]]]:
        """Each statement on a shelf, with the words that name it to the user."""
        folder = self.path / shelf
        for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
            # File managers and interrupted writes leave hidden files.
            if name.startswith("."):
                continue
            piece = f"The {noun} {folder / name}"
            raw = read_piece(folder / name, f"A {noun}", MAX_ATTESTATION_BYTES)
            if name != f"{to_hex(digest_of(raw))}{SUFFIX}":
                raise VerificationError(
                    f"{piece} has been changed: it is not what its name says.", "Get a fresh copy."
                )
            yield piece, authenticate(raw, piece, *expected)

    def read_withheld(self) -> Withheld:
        if not os.path.lexists(self.withheld_path):
            return Withheld()
        data = read_piece(self.withheld_path, "The list of withheld parts", MAX_DOCUMENT_BYTES)
        return Withheld.from_bytes(data, str(self.withheld_path))
