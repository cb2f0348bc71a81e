"""Private temporary folders, which the next command removes if their own was killed."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ambit_replay.errors import InputError
from ambit_replay.store.files import file_lock, locked_folder, remove_tree


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Create a private temporary folder, and remove it at the end of the block."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        # Between being made and being locked, a folder looks like an orphan.
        with file_lock(parent / "sweep.lock"):
            for other in parent.iterdir():
                if other.is_dir():
                    with contextlib.suppress(InputError, FileNotFoundError), locked_folder(other):
                        remove_tree(other)
            folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
            held.enter_context(locked_folder(folder))
        try:
            yield folder
        finally:
            remove_tree(folder)
