"""Notices another process opening the oracle's tests once the answer has started a program.

No guard runs inside a program that is not Python, so this asks the kernel, through inotify.
"""

import os

from .channel import SETTINGS, report

# Closing is watched too, since the kernel merges equal events that follow each other.
_OPEN, _CLOSE = 0x20, 0x10
_EVENT_BYTES = 16

_descriptor, _process_id, _place = -1, 0, ""
_paths: "dict[int, str]" = {}
# How often this process has itself opened each watched file.
own_opens: "dict[str, int]" = {}


def watch(place: str) -> None:
    """Start to watch, the first time that a line of the answer starts a program."""
    global _descriptor, _process_id, _place
    if _process_id:
        return
    _process_id, _place = os.getpid(), place
    import ctypes

    library = ctypes.CDLL(None)
    _descriptor = library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    for path in SETTINGS["test_sources"]:
        _paths[library.inotify_add_watch(_descriptor, os.fsencode(path), _OPEN | _CLOSE)] = path
        own_opens[path] = 0


def check() -> None:
    if _process_id != os.getpid():
        return
    import struct

    try:
        for events in iter(lambda: os.read(_descriptor, 4096 * _EVENT_BYTES), b""):
            for watch_id, mask, _, _ in struct.iter_unpack("iIII", events):
                if mask & _OPEN:
                    own_opens[_paths[watch_id]] -= 1
    except (OSError, KeyError, struct.error):
        # There are no more events, or a test has closed the descriptor.
        pass
    if any(count < 0 for count in own_opens.values()):
        report("reaches-for", "the tests' source", _place)
