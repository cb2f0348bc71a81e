"""Reading a case's expectations. They are a file and not settings, where large integers cannot go."""

from pathlib import Path
from typing import Any, TypeVar

from ambit_replay.errors import InputError
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Document
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.kinds.expect.checks import mismatch
from ambit_replay.oracles.kinds.expect.values import load
from ambit_replay.store.config_files import read_text, validate_settings

EXPECT_FILE = "expect.json"
D = TypeVar("D", bound=Document)


def parse_file(text: str, path: Path) -> Any:
    """Parse a JSON file's text, or raise `InputError`."""
    try:
        return load(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.", "Correct it, then try again.") from None


def read_object(path: Path, model: type[D], text: str | None = None) -> D:
    """Read a JSON object from a file, and check it against `model`.

    An unknown key is an error. `text` is the file's, if it has been read already.
    """
    value = parse_file(read_text(path, MAX_DOCUMENT_BYTES) if text is None else text, path)
    if not isinstance(value, dict):
        raise InputError(f"{path} is not a JSON object.", "Check that it is the right file.")
    return validate_settings(value, model, str(path))


def read_expectations(oracle_folder: Path, model: type[D]) -> D:
    path = oracle_folder / EXPECT_FILE
    # A stranger's link could lead to the judge's own files, and an error would quote them.
    if path.is_symlink() or not path.is_file():
        raise InputError(f"{path} is missing, or is not a regular file.", "Write the expectations there.")
    return read_object(path, model)


def ending_fault(answer: Answer, exit_code: int = 0, *, reads_stdout: bool = True) -> str | None:
    """Why nothing that a candidate printed can count, if that is so."""
    products = answer.products
    if products.exit_code is None:
        return "it was stopped at a limit of its budget"
    if reads_stdout and products.stdout.truncated:
        return "its answer on standard output is longer than its budget of output"
    if products.exit_code != exit_code:
        last_words = stderr_of(answer).strip().rpartition("\n")[2][:200]
        fault = mismatch("exit status", str(exit_code), products.exit_code)
        return f"{fault} ({last_words})" if last_words else fault
    return None


def stderr_of(answer: Answer) -> str:
    kept = answer.products.stderr.kept
    return answer.blobs.read(kept.digest, "The run's standard error", kept.size).decode(errors="replace")
