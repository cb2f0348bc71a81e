"""The user's home folder, and the private temporary folders that a command makes in it."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from ambit_replay.store.files import remove_tree
from ambit_replay.store.scratch import scratch_folder


class Home:
    """The folder that holds keys, trust and the store of cases. It is created on the first write.

    Threads may share it. `close` removes every temporary folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # Bases from repositories and releases, kept so that no later command packs them again.
        self.packed_bases = path / "store" / "bases"
        self.known_archives = path / "store" / "verified"
        self._lock = threading.Lock()
        self._resources = contextlib.ExitStack()
        self._scratch: Path | None = None
        self._temporaries = 0

    def create(self) -> Path:
        """Create the home if there is none, readable by its owner alone, and return its path."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The user may have made the home, with looser modes.
        (self.path / "store").mkdir(mode=0o700, exist_ok=True)
        return self.path

    def new_folder(self) -> Path:
        """Create an empty private folder that lasts until the command ends."""
        with self._lock:
            self._scratch = self._scratch or self._resources.enter_context(
                scratch_folder(self.create() / "scratch")
            )
            self._temporaries += 1
            # Only a name with a letter shows whether its disk ignores letter case.
            folder = self._scratch / f"t{self._temporaries}"
        folder.mkdir()
        return folder

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        """Create an empty private folder, and remove it at the end of the block."""
        folder = self.new_folder()
        try:
            yield folder
        finally:
            remove_tree(folder)

    def close(self) -> None:
        self._resources.close()
