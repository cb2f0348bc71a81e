"""The volume container's program: it writes, measures, compares and removes folders in its volumes."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict

from ambit_replay.sandbox.capture import Written, collect_changes
from ambit_replay.sandbox.docker.helper_programs.kept_trees import find_copy, make_room, stamp_copy
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, Multiplexer, write_to_runner
from ambit_replay.sandbox.docker.helper_programs.transfer import EntryReader, send_entries
from ambit_replay.sandbox.docker.helper_programs.usage import used_bytes
from ambit_replay.sandbox.docker.helper_programs.verbs import answer_by_verb
from ambit_replay.sandbox.overlay import apply_to_upper, write_names
from ambit_replay.store.files import remove_tree
from ambit_replay.store.trees.changes import restore_changes
from ambit_replay.store.trees.entries import Entry, walk, write_entries

_UNBOUNDED = 2**62


class Measurement(TypedDict):
    """Bytes in a job's folders, and free on their disk."""

    used: int
    free: int


class Collection(TypedDict):
    """Whether a job passed its disk limit, whether its files are lost, and which folders have changes."""

    over: bool
    lost: bool
    changed: list[str]


def main(user: str, disk: str, *others: str) -> None:
    for volume in (disk, *others):
        os.chown(volume, int(user), int(user))
        os.chmod(volume, 0o700)
    Multiplexer(sys.stdin.buffer.read, write_to_runner).serve(
        partial(answer_by_verb, _Verbs(int(user), disk))
    )


class _Verbs:
    def __init__(self, user: int, disk: str) -> None:
        self._user = user
        self._disk = disk
        self._libc = ctypes.CDLL(None)
        self._collected: dict[str, Sequence[Entry]] = {}

    def processors(self, channel: Channel) -> tuple[list[int], str]:
        return sorted(os.sched_getaffinity(0)), Path("/proc/cpuinfo").read_text()

    def store(self, channel: Channel, folder: str) -> None:
        remove_tree(Path(folder))
        with self._as_job_user():
            write_entries(EntryReader(channel), Path(folder))

    def find_kept(self, channel: Channel, volume: str, digest: str, most: int) -> tuple[str | None, bool]:
        """Give a tree's folder among the kept ones, if there is room, and whether it has been stored."""
        with self._as_job_user():
            found = find_copy(Path(volume), digest)
            folder = found or make_room(Path(volume), digest, most)
        return str(folder) if folder else None, found is not None

    def keep(self, channel: Channel, folder: str) -> None:
        self.store(channel, folder)
        with self._as_job_user():
            stamp_copy(Path(folder))

    def prepare(
        self, channel: Channel, copies: dict[str, str | None], changed: list[str], measured: list[str]
    ) -> Measurement:
        with self._as_job_user():
            for folder, source in copies.items():
                write_entries(walk(Path(source)) if source else (), Path(folder))
            # Even no changes give a folder a newer time, and these may get no request of their own.
            for folder in changed:
                restore_changes((), Path(folder))
        return self.measure(channel, measured, None)

    def names(self, channel: Channel, tree: str, layer: str) -> None:
        with self._as_job_user():
            write_names(Path(tree), Path(layer))

    def change(self, channel: Channel, folder: str, lower: str | None) -> None:
        with self._as_job_user():
            if lower:
                apply_to_upper(EntryReader(channel), Path(lower), Path(folder))
            else:
                restore_changes(EntryReader(channel), Path(folder))

    def measure(self, channel: Channel, folders: list[str], ceiling: int | None) -> Measurement:
        used, disk = used_bytes(folders, _UNBOUNDED if ceiling is None else ceiling), os.statvfs(self._disk)
        return {"used": used, "free": disk.f_bfree * disk.f_frsize}

    def collect(
        self, channel: Channel, folders: list[str], ceiling: int, captured: list[tuple[str, str | None, bool]]
    ) -> Collection:
        is_full = used_bytes(folders, ceiling) > ceiling
        written = [Written(Path(folder), Path(base) if base else None, how) for folder, base, how in captured]
        found = collect_changes(written, ceiling)
        changed = {each[0]: changes for each, changes in zip(captured, found.changes, strict=True) if changes}
        self._collected.update(changed)
        return {"over": is_full or found.cut or found.lost, "lost": found.lost, "changed": list(changed)}

    def capture(self, channel: Channel, folder: str) -> None:
        send_entries(self._collected.pop(folder), channel)

    def discard(self, channel: Channel, folders: list[str]) -> None:
        for name in list(self._collected):
            if os.path.dirname(name) in folders:
                self._collected.pop(name, None)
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
