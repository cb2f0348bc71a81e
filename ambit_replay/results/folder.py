"""Where each piece of a result is kept. Only the plan and the result are ever replaced."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import digest_of, short, to_hex
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES
from ambit_replay.formats.result import Result, ResultRow, RowPage, Withheld
from ambit_replay.formats.statement import Predicate
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import is_vacant, read_piece, require_no_links, write_atomically
from ambit_replay.trust.attestation import MAX_ATTESTATION_BYTES, Attestation, P, authenticate
from ambit_replay.trust.roots import Roots

SUFFIX = ".sigstore.json"
TopLevel = Literal["plan", "result", "countersignature"]
# "cases" has seals, grants, indexes and notices, "extended" has earlier plans, "superseded" has earlier
# results, and "witness" has receipts and closings.
Subfolder = Literal["cases", "amendments", "runs", "verdicts", "extended", "superseded", "witness"]


class ResultFolder:
    """Reads and writes the signed statements in a result's folder."""

    def __init__(self, path: Path, *, is_thin: bool = False) -> None:
        require_no_links(path, "*", "blobs/*", "replays/*")
        self.path = path
        # Whether it came in a thin kit, which may leave out the packages that mirrors served.
        self.is_thin = is_thin
        self.blobs = Blobs(path)
        self.withheld_path = path / "withheld.json"
        self.replays_path = path / "replays"

    @classmethod
    def is_at(cls, path: Path) -> bool:
        """Whether `path` is a result, or what is left of one."""
        return any((path / f"{name}{SUFFIX}").exists() for name in ("plan", "result"))

    def path_of(self, name: TopLevel) -> Path:
        return self.path / f"{name}{SUFFIX}"

    def path_in(self, subfolder: Subfolder, digest: str) -> Path:
        return self.path / subfolder / f"{to_hex(digest)}{SUFFIX}"

    def read(self, name: TopLevel, expected: type[P], roots: Roots) -> Attestation[P]:
        """Read and authenticate the plan, the result or the countersignature."""
        path = self.path_of(name)
        raw = read_piece(path, f"The {name}", MAX_ATTESTATION_BYTES)
        return authenticate(raw, f"The {name} {path}", expected, roots=roots)

    def write(self, name: TopLevel, attestation: Attestation[Predicate]) -> None:
        write_atomically(self.path_of(name), attestation.raw)

    def replace_result(self, result: Attestation[Result], previous: Attestation[Result] | None) -> None:
        if previous:
            self.add("superseded", previous)
            self.set_replays_aside(previous.digest)
        self.write("result", result)

    def replays(self) -> list[Path]:
        """List the folders of this result's replays.

        An empty folder is a replay that is only about to be made.
        """
        return [path for path in sorted(self.replays_path.glob("[!.]*")) if not is_vacant(path)]

    def set_replays_aside(self, result: str) -> None:
        """Move a superseded result's replays out of the way.

        A replay is of one result. Once that is superseded it is kept, but no longer verified.
        """
        aside = self.replays_path / f".of-{short(result)}"
        for replay in self.replays():
            aside.mkdir(exist_ok=True)
            replay.rename(aside / replay.name)

    def add(self, subfolder: Subfolder, attestation: Attestation[Predicate]) -> None:
        write_atomically(self.path_in(subfolder, attestation.digest), attestation.raw)

    def read_all(
        self, subfolder: Subfolder, noun: str, *expected: type[P], roots: Roots
    ) -> Iterator[tuple[str, Attestation[P]]]:
        """Read and authenticate each statement in a subfolder, with the words that name it to the user."""
        folder = self.path / subfolder
        for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
            # File managers and interrupted writes leave hidden files.
            if name.startswith("."):
                continue
            piece, raw = self._read_file(subfolder, noun, name)
            yield piece, authenticate(raw, piece, *expected, roots=roots)

    def read_named(self, subfolder: Subfolder, noun: str, digest: str) -> tuple[str, bytes]:
        """Return the words that name a statement to the user, and its bytes, which have this digest."""
        return self._read_file(subfolder, noun, f"{to_hex(digest)}{SUFFIX}")

    def _read_file(self, subfolder: Subfolder, noun: str, name: str) -> tuple[str, bytes]:
        path = os.path.join(self.path, subfolder, name)
        piece, raw = f"The {noun} {path}", read_piece(path, f"A {noun}", MAX_ATTESTATION_BYTES)
        if name != f"{to_hex(digest_of(raw))}{SUFFIX}":
            raise VerificationError(
                f"{piece} has been changed: it is not what its name says.", "Get a fresh copy."
            )
        return piece, raw

    def rows(self, result: Result) -> Iterator[ResultRow]:
        """Yield a result's rows, whether they are in its statement or in pages."""
        yield from result.rows or ()
        for page in result.pages or ():
            piece = "A page of the result's rows"
            data = self.blobs.read(page.digest, piece, min(page.size, MAX_DOCUMENT_BYTES))
            yield from RowPage.from_bytes(data, piece).rows

    def read_withheld(self) -> Withheld:
        if not os.path.lexists(self.withheld_path):
            return Withheld()
        data = read_piece(self.withheld_path, "The list of withheld parts", MAX_DOCUMENT_BYTES)
        return Withheld.from_bytes(data, str(self.withheld_path))
