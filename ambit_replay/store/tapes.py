"""Writes, reads and checks tapes, holding one call in memory at a time."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import TypeVar, cast

import zstandard
from pydantic import ValidationError

from ambit_replay.errors import MachineError, VerificationError
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.document import Document
from ambit_replay.formats.tape import Call, ModelApi, ModelBudget, Recording, Tape, TapeEnd, TapeStart
from ambit_replay.formats.usage import UsageMeter
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import open_piece

# Recording stops at the first two. The calls then in flight still fit under the rest.
FULL_BYTES = 2**31
FULL_CALLS = 50_000
MAX_TAPE_BYTES = 2**33
MAX_TAPE_CALLS = 51_000
# The largest request and response, were every byte of them to need a six-byte escape.
MAX_LINE_BYTES = 640 * 2**20
# Each value costs far more memory than its few bytes. A true call has two for each sending, and few others.
MAX_LINE_VALUES = 100_000
# Each request repeats the one before it, so the window should reach back over a long one.
_WINDOW_LOG = 23
# Level 3 packs a conversation 4% smaller, and takes 6 times as long over data such as hex.
_LEVEL = 2
_PIECE = "The tape"

Line = TypeVar("Line", bound=Document)


class TapeWriter:
    """Writes a tape.

    Spools to a file with no name, so that a killed recording leaves nothing behind.
    """

    def __init__(self, blobs: Blobs, apis: Sequence[ModelApi]) -> None:
        self.calls = 0
        self.salt = new_salt()
        self._size = 0
        self._blobs = blobs
        try:
            blobs.folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=blobs.folder)  # noqa: SIM115
        except OSError as error:
            raise MachineError(f"A tape cannot be written in {blobs.root}: {error.strerror}.") from None
        settings = zstandard.ZstdCompressionParameters.from_level(_LEVEL, window_log=_WINDOW_LOG)
        self._compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj()
        self._failure: OSError | None = None
        self._write(TapeStart(salt=self.salt, apis=tuple(apis)))

    @property
    def is_full(self) -> bool:
        return self._size >= FULL_BYTES or self.calls >= FULL_CALLS

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def add(self, call: Call) -> None:
        self.calls += 1
        self._write(call)

    def store(self, end: TapeEnd) -> Tape:
        self._write(end)
        try:
            if self._failure:
                raise self._failure
            self._file.write(self._compressor.flush())
            self._file.seek(0)
            blob = self._blobs.put_chunks(iter(lambda: self._file.read(2**18), b""))
        except OSError as error:
            raise MachineError(f"A tape cannot be written in {self._blobs.root}: {error.strerror}.") from None
        return Tape(blob=blob, size=self._size)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def _write(self, document: Document) -> None:
        line = document.model_dump_json(exclude_none=True).encode() + b"\n"
        self._size += len(line)
        try:
            self._file.write(self._compressor.compress(line))
        except OSError as error:
            self._failure = error


class TapeReader:
    """One pass over a tape. Its digest is checked first, and its `end` is known when `calls` is done."""

    end: TapeEnd

    def __init__(self, tape: Tape, blobs: Blobs) -> None:
        if tape.size > MAX_TAPE_BYTES:
            raise VerificationError(f"{_PIECE} is larger than the limit of {MAX_TAPE_BYTES} bytes.")
        blobs.check(tape.blob, _PIECE)
        self.meter = UsageMeter()
        # What a call is charged when the run ends under it is a guess, and fails nobody.
        self._finished = UsageMeter()
        self._lines = _lines(tape, blobs)
        self.start = _parse(TapeStart, next(self._lines, b""), "The tape's first line")

    def calls(self) -> Iterator[tuple[Call, bytes]]:
        """Each call, and the line that holds it."""
        count, line = 0, next(self._lines, b"")
        for following in self._lines:
            count += 1
            call = _parse(Call, line, f"Call {count} of the tape")
            if count > MAX_TAPE_CALLS:
                raise VerificationError(f"{_PIECE} holds more than the limit of {MAX_TAPE_CALLS} calls.")
            if call.number != count or call.after >= count:
                raise VerificationError(f"Call {count} of the tape is out of order.")
            if call.status is None and call.outcome != "unfinished":
                raise VerificationError(f"Call {count} of the tape has no status.")
            self.meter.add(call)
            if call.outcome != "unfinished":
                self._finished.add(call)
            yield call, line
            line = following
        self.end = _parse(TapeEnd, line, "The tape's last line")
        if self.end.calls != count:
            raise VerificationError(f"{_PIECE} holds {count} calls and says that it has {self.end.calls}.")
        if self.end.stopped is not None and not self.end.was_cut_short:
            raise VerificationError(f"{_PIECE} says when its run was stopped, and nothing stopped it.")

    def check_budget(self, budget: ModelBudget) -> None:
        """Check that the tape agrees with the run's budget.

        A run that went over its budget must say so, and one that says so must have spent it.
        """
        cause = self.end.interruption.cause if self.end.interruption else None
        if cause is None and self._finished.exceeded(budget):
            raise VerificationError(f"{_PIECE} goes over the run's budget, and does not say so.")
        if cause in ModelBudget.model_fields and not self.meter.spent(budget):
            raise VerificationError(f"{_PIECE} says that a budget was spent, and it was not.")


def read_calls(tape: Tape, blobs: Blobs) -> Iterator[Call]:
    return (call for call, _ in TapeReader(tape, blobs).calls())


def check_tape(recording: Recording, blobs: Blobs, budget: ModelBudget | None = None) -> TapeEnd:
    """Check that the tape is intact and well formed, and agrees with the record and the budget."""
    reader = TapeReader(recording.tape, blobs)
    for _ in reader.calls():
        pass
    if budget:
        reader.check_budget(budget)
    if reader.meter.use != recording.use or reader.end.interruption != recording.interruption:
        raise VerificationError("The run's record of model use is not what its tape holds.")
    return reader.end


class CallFile:
    """A tape's lines unpacked to a file with no name, for reading in any order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = [0]

    def add(self, line: bytes) -> None:
        try:
            self._file.write(line)
            self._file.flush()
        except OSError as error:
            raise MachineError(f"The tape cannot be unpacked: {error.strerror}.", "Set TMPDIR.") from None
        self._offsets.append(self._offsets[-1] + len(line))

    def read(self, number: int) -> Call:
        start, end = self._offsets[number - 1 : number + 1]
        return _parse(Call, os.pread(self._file.fileno(), end - start, start), _PIECE)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


def _lines(tape: Tape, blobs: Blobs) -> Iterator[bytes]:
    left = tape.size
    with open_piece(blobs.path(tape.blob.digest), _PIECE) as file:
        decompressor = zstandard.ZstdDecompressor(max_window_size=2**_WINDOW_LOG)
        unpacked = decompressor.stream_reader(file, read_across_frames=True)
        lines = io.BufferedReader(cast(io.RawIOBase, unpacked), 2**16)
        try:
            while line := lines.readline(min(left + 1, MAX_LINE_BYTES)):
                left -= len(line)
                if left < 0 or not line.endswith(b"\n"):
                    raise VerificationError(f"{_PIECE} is longer than it says, or has a line too long.")
                yield line
        except zstandard.ZstdError as error:
            raise VerificationError(f"{_PIECE} cannot be unpacked: {error}.") from None
    if left:
        raise VerificationError(f"{_PIECE} is shorter than it says.")


def _has_too_many_values(line: bytes) -> bool:
    if line.count(b",") < MAX_LINE_VALUES:
        return False
    unescaped = line.replace(b"\\\\", b"").replace(b'\\"', b"")
    between_strings = unescaped.split(b'"', 4 * MAX_LINE_VALUES)[::2]
    return sum(part.count(b",") for part in between_strings) >= MAX_LINE_VALUES


def _parse(kind: type[Line], line: bytes, piece: str) -> Line:
    if _has_too_many_values(line):
        raise VerificationError(f"{piece} holds more than the limit of {MAX_LINE_VALUES} values.")
    try:
        return kind.model_validate_json(line)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part) for part in problem["loc"]) or "the line"
        raise VerificationError(
            f"{piece} is malformed: {place}: {problem['msg']}.", "If a newer ambit-replay wrote it, upgrade."
        ) from None
