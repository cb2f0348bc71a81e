"""Changes into and out of a store, with their owners and modes.

A child does this as the machine's root, with the store as its `/`. So no link leads it to the host.
"""

import contextlib
import json
import os
import socket
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ambit_replay.sandbox.capture import Collected, Written, collect_changes
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel
from ambit_replay.sandbox.docker.helper_programs.transfer import EntryReader, send_entries
from ambit_replay.sandbox.machine.supervisor import calls, ids
from ambit_replay.sandbox.machine.supervisor.children import child_doing
from ambit_replay.sandbox.overlay import apply_to_overlay
from ambit_replay.store.trees.entries import CHUNK_BYTES, Entry, Kind, TreeError, file_entry

# A thread that is in a long system call stops only when that returns.
_PAUSING_SECONDS = 2
_STILL_STATES = (b"t", b"T", b"Z", b"X")


class _Link:
    """The child's end of a socket, as `transfer` wants it."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer

    def send(self, data: bytes) -> None:
        self._peer.sendall(data)

    def receive(self) -> bytes:
        return self._peer.recv(CHUNK_BYTES)

    def finish(self) -> None:
        self._peer.shutdown(socket.SHUT_WR)


def receive_changes(channel: Channel, store: str, folder: str, first_id: int) -> None:
    """Lay the entries that arrive on a channel over a folder of a store."""
    ours, theirs = socket.socketpair()

    def lay() -> None:
        _confine(store, first_id)
        _restore_with_owners(EntryReader(_Link(theirs)), Path("/", folder))

    with ours, child_doing(lay, [theirs.fileno()]):
        theirs.close()
        try:
            while data := channel.receive():
                ours.sendall(data)
        finally:
            ours.shutdown(socket.SHUT_WR)


def send_changes(
    channel: Channel, store: str, numbers: Sequence[int], room: int, first_id: int, *, pause: bool
) -> None:
    """Send a summary as a file, then the changes to some of a store's trees, each below its number."""
    ours, theirs = socket.socketpair()

    def capture() -> None:
        if pause:
            _pause_jobs()
        _confine(store, first_id)
        send_entries(_captured(numbers, room), _Link(theirs))

    with ours, child_doing(capture, [theirs.fileno()]):
        theirs.close()
        try:
            while data := ours.recv(CHUNK_BYTES):
                channel.send(data)
        finally:
            ours.shutdown(socket.SHUT_RD)


def _confine(store: str, first_id: int) -> None:
    ids.become_root_of(ids.machine_namespace(first_id))
    os.chroot(store)
    os.chdir("/")


def _restore_with_owners(changes: Iterable[Entry], folder: Path) -> None:
    """Restore changes with their owners, and leave the modes of the folders on the way to them alone."""
    root = os.fsencode(folder) + b"/"
    # None is for a folder that was not there.
    modes: dict[bytes, int | None] = {b"": 0o755}
    owned: dict[bytes, Entry] = {}

    def note_folders(path: bytes) -> None:
        unknown = []
        while path not in modes:
            unknown.append(path)
            path = path.rpartition(b"/")[0]
        for below in reversed(unknown):
            modes[below] = None if modes[path] is None else _folder_mode(root + below)
            path = below

    def noting() -> Iterator[Entry]:
        for entry in changes:
            note_folders(entry.path if entry.kind is Kind.FOLDER else entry.path.rpartition(b"/")[0])
            owned.pop(entry.path, None)
            if entry.attributes and entry.kind is not Kind.TOUCHED:
                owned[entry.path] = Entry(entry.path, entry.kind, attributes=entry.attributes)
            yield entry

    apply_to_overlay(noting(), folder)
    for path, mode in modes.items():
        if mode is not None and _folder_mode(root + path) is not None:
            os.chmod(root + path, mode)
    for path, entry in owned.items():
        os.lchown(root + path, *entry.owner)
        # A change of owner clears the setuid and setgid bits.
        if entry.kind is not Kind.LINK:
            os.chmod(root + path, entry.mode)


def _folder_mode(location: bytes) -> int | None:
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(mode := os.lstat(location).st_mode):
            return stat.S_IMODE(mode)
    return None


def _captured(numbers: Sequence[int], room: int) -> Iterator[Entry]:
    folders = [
        Written(Path(f"/{each}/upper"), Path(f"/{each}/base"), True, Path(f"/{each}/merged"))
        for each in numbers
    ]
    try:
        found = collect_changes(folders, room)
    except OSError:
        # Only a process that kept itself from being paused can change a folder while it is read.
        found = Collected([() for _ in numbers], lost=True)
    yield file_entry(b"summary", json.dumps({"cut": found.cut, "lost": found.lost}).encode())
    for number, changes in zip(numbers, found.changes, strict=True):
        for entry in changes:
            entry.path, entry.chunks = b"%d/%s" % (number, entry.path), _padded(entry.chunks, entry.size)
            yield entry


def _padded(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """A file's content, with zeros for any part that went while it was read."""
    with contextlib.suppress(OSError, TreeError):
        for chunk in chunks:
            size -= len(chunk)
            yield chunk
    for left in range(size, 0, -CHUNK_BYTES):
        yield bytes(min(left, CHUNK_BYTES))


def _pause_jobs() -> None:
    """Stop every job's threads until this process ends.

    SIGSTOP would not do: a shell would see its command stop, and a timer could send SIGCONT.
    """
    tried: dict[int, bool] = {}
    deadline = time.monotonic() + _PAUSING_SECONDS
    while True:
        new = _job_threads() - tried.keys()
        tried |= {thread: calls.pause_thread(thread) for thread in new}
        is_still = not new and all(_is_still(thread) for thread, paused in tried.items() if paused)
        # One of them may have started another just before it stopped.
        if (is_still and _job_threads() <= tried.keys()) or time.monotonic() > deadline:
            return
        time.sleep(0.001)


def _job_threads() -> set[int]:
    ours, threads = os.readlink("/proc/self/ns/pid"), set[int]()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/pid") != ours:
                threads.update(map(int, os.listdir(f"/proc/{pid}/task")))
    return threads


def _is_still(thread: int) -> bool:
    try:
        with open(f"/proc/{thread}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b") ")[2][:1] in _STILL_STATES
    except OSError:
        return True
