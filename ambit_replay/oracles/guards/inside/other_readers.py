"""Notices another process opening the oracle's tests once the answer has started a program.

No guard runs inside a program that is not Python, so this asks the kernel, through inotify.
"""

import os
import sys

from .channel import SETTINGS, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Closing is watched too, since the kernel merges equal events that follow each other.
_OPEN, _CLOSE = 0x20, 0x10
_EVENT_BYTES = 16

_library: "Any" = None
_descriptor, _process_id, _place = -1, 0, ""
_paths: "dict[int, str]" = {}
# How often this process has itself opened each watched file.
own_opens: "dict[str, int]" = {}


def prepare() -> None:
    """Open the descriptor before any test runs, so that a test which counts descriptors sees no leak."""
    global _library, _descriptor, _process_id
    # Without audit events, this process's own opens could not be counted.
    if not (hasattr(sys, "audit") and SETTINGS["test_sources"]):
        return
    try:
        import ctypes

        _library = ctypes.CDLL(None)
        _descriptor, _process_id = _library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), os.getpid()
    except (ImportError, OSError, AttributeError):
        return


def _is_ready() -> bool:
    """Whether the descriptor is this process's own. A fork shares it, and a test may have closed it."""
    try:
        return _process_id == os.getpid() and "inotify" in os.readlink(f"/proc/self/fd/{_descriptor}")
    except OSError:
        return False


def watch(place: str) -> None:
    """Start to watch, because this line of the answer is starting a program."""
    global _place
    if _paths or not _is_ready():
        return
    _place = place
    for path in SETTINGS["test_sources"]:
        _paths[_library.inotify_add_watch(_descriptor, os.fsencode(path), _OPEN | _CLOSE)] = path
        own_opens[path] = 0


def finish() -> None:
    """Report any other reader, and stop watching until the answer starts another program."""
    if not (_paths and _is_ready()):
        return
    import struct

    for watch_id in _paths:
        _library.inotify_rm_watch(_descriptor, watch_id)
    try:
        while True:
            for watch_id, mask, _, _ in struct.iter_unpack("iIII", os.read(_descriptor, 4096 * _EVENT_BYTES)):
                if mask & _OPEN and watch_id in _paths:
                    own_opens[_paths[watch_id]] -= 1
    except BlockingIOError:
        pass
    if any(count < 0 for count in own_opens.values()):
        report("reaches-for", "the tests' source", _place)
    own_opens.clear()
    _paths.clear()
