"""The keeper's program: it writes, measures, compares and removes folders in its volumes."""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict

from ambit_replay.errors import AmbitReplayError
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, Multiplexer, write_to_runner
from ambit_replay.sandbox.docker.helper_programs.transfer import EntryReader, send_entries
from ambit_replay.sandbox.docker.helper_programs.usage import used_bytes
from ambit_replay.sandbox.overlay import apply_to_upper, changes_in_upper
from ambit_replay.store.files import remove_tree
from ambit_replay.store.trees.changes import apply_changes, changes_between
from ambit_replay.store.trees.entries import TreeError, walk, write_entries

_UNBOUNDED = 2**62


class Measurement(TypedDict):
    """Bytes in a job's folders, and free on their disk."""

    used: int
    free: int


def main(user: str, disk: str, memory: str) -> None:
    for volume in (disk, memory):
        os.chown(volume, int(user), int(user))
        os.chmod(volume, 0o700)
    Multiplexer(sys.stdin.buffer.read, write_to_runner).serve(_Verbs(int(user), disk).answer)


class _Verbs:
    def __init__(self, user: int, disk: str) -> None:
        self._user = user
        self._disk = disk
        self._libc = ctypes.CDLL(None)

    def answer(self, request: bytes, channel: Channel) -> None:
        verb, arguments = json.loads(request)
        act: Callable[..., object] = getattr(self, verb)
        cause = f"it could not {verb}"
        try:
            reply = act(channel, **arguments)
            if reply is not None:
                channel.send(json.dumps(reply).encode())
            channel.finish()
        except (OSError, AmbitReplayError) as error:
            cause = str(error)
        finally:
            channel.close(cause)

    def store(self, channel: Channel, folder: str) -> None:
        remove_tree(Path(folder))
        with self._as_job_user():
            write_entries(EntryReader(channel), Path(folder))

    def prepare(
        self, channel: Channel, copies: dict[str, str | None], changed: list[str], measured: list[str]
    ) -> Measurement:
        with self._as_job_user():
            for folder, source in copies.items():
                write_entries(walk(Path(source)) if source else (), Path(folder))
            # Even no changes give a folder a newer time, and these may get no request of their own.
            for folder in changed:
                apply_changes((), Path(folder))
        return self.measure(channel, measured, None)

    def change(self, channel: Channel, folder: str, lower: str | None) -> None:
        with self._as_job_user():
            if lower:
                apply_to_upper(EntryReader(channel), Path(lower), Path(folder))
            else:
                apply_changes(EntryReader(channel), Path(folder))

    def measure(self, channel: Channel, folders: list[str], ceiling: int | None) -> Measurement:
        used, disk = used_bytes(folders, _UNBOUNDED if ceiling is None else ceiling), os.statvfs(self._disk)
        return {"used": used, "free": disk.f_bfree * disk.f_frsize}

    def fit(
        self, channel: Channel, folders: list[str], ceiling: int, captured: list[str]
    ) -> dict[str, object]:
        with contextlib.suppress(TreeError):
            if used_bytes(folders, ceiling) <= ceiling:
                counts = {each: sum(1 for _ in walk(Path(each), left_by_sandbox=True)) for each in captured}
                # A pipe is no entry, and neither is an overlay's mark for a deletion.
                empty = [each for each, count in counts.items() if not count and not os.listdir(each)]
                return {"fits": True, "empty": empty}
        return {"fits": False, "empty": []}

    def capture(self, channel: Channel, folder: str, source: str | None, overlaid: bool) -> None:
        base, changed = Path(source) if source else None, Path(folder)
        changes = changes_in_upper(base, changed) if base and overlaid else changes_between(base, changed)
        send_entries(changes, channel)

    def discard(self, channel: Channel, folders: list[str]) -> None:
        for folder in folders:
            remove_tree(Path(folder))

    @contextlib.contextmanager
    def _as_job_user(self) -> Iterator[None]:
        """What this thread makes belongs to the job's user. Other threads stay root, and can read all."""
        self._libc.setfsgid(self._user)
        self._libc.setfsuid(self._user)
        try:
            yield
        finally:
            self._libc.setfsuid(0)
            self._libc.setfsgid(0)
