"""Real files to start from, made by running the product once."""

import functools
import tempfile
from pathlib import Path

from ambit_replay.store.trees.archives import decompress
from ambit_replay.store.trees.entries import walk
from tests.models.callers import run_live, write_caller
from tests.support.cases import write_case
from tests.support.model_server import ModelServer, Say
from tests.support.people import Person

_CALLS = """
    for path, more in (("/chat/completions", {}), ("/chat/completions", {"stream": True}), ("/files", {})):
        ask("What is the greeting?", path, **more)
    greet("hello")
"""


@functools.cache
def written_files() -> dict[str, bytes]:
    """By path: a case, its bundle, a result with a tape, a replay of that, its kit and a trust file."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        author, bundle, result = Person(folder, "author"), folder / "bundle", folder / "result"
        author("seal", write_case(folder / "case"), "-o", bundle)
        with ModelServer(lambda request: Say("hello", [("bash", {"command": "ls"})])) as server:
            run_live(author, server, bundle, write_caller(folder / "caller", _CALLS), result)
        author("replay", result, "-o", folder / "replay")
        author("export", result, "--thin", "-o", folder / "kit")
        author("retire", bundle)
        author("trust", "add", Person(folder, "friend").key)
        return {entry.path.decode(): b"".join(entry.chunks) for entry in walk(folder) if entry.size}


def unpacked_blobs() -> list[bytes]:
    packed = (data for data in written_files().values() if data.startswith(b"\x28\xb5\x2f\xfd"))
    return sorted({b"".join(decompress([data], "A blob")) for data in packed})
