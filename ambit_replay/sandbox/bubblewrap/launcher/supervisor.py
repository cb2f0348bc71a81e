"""Answering the system calls at which the kernel pauses a job (see `seccomp.build_pausing_filter`).

Most are checkpoints: the job's memory is measured, and the call goes ahead. Sampling alone would see a short
peak in some runs and miss it in others. The rest ask which processors there are, or are a
machine's renames.
"""

import contextlib
import errno
import fcntl
import os
import select
import struct
import time
from collections.abc import Callable

from . import seccomp
from .memory import MemoryWatch

# The kernel's seccomp_notif and seccomp_notif_resp, and the ioctls that go with them.
_CALL, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_RECEIVE, _SEND, _IS_VALID, _SET_FLAGS = 0xC050_2100, 0xC018_2101, 0x4008_2102, 0x4008_2104
_GO_AHEAD = _WAKE_ON_SAME_PROCESSOR = 1
_WORD_BYTES = 8
_LONGEST_POLL_SECONDS = 60


class Supervisor:
    """Answers the system calls at which a job is paused.

    Every wait for the job must go through `wait`, or a paused call would never be answered.
    """

    def __init__(
        self,
        listener: int | None,
        processors: int,
        before_rename: Callable[[int, int | None, int], None] = lambda *_: None,
    ) -> None:
        """`before_rename` is given the caller, its folder's descriptor if any, and the old path's address."""
        self._before_rename = before_rename
        self._rename_calls = seccomp.rename_calls(os.uname().machine)
        self.memory: MemoryWatch | None = None
        self._listener = listener
        self._processors = processors
        self._affinity_call = seccomp.affinity_call(os.uname().machine)
        if listener is not None:
            # This makes a pause cheaper, from Linux 6.6.
            with contextlib.suppress(OSError):
                fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_PROCESSOR)

    def wait(self, *readable: int, urgent: int | None = None, seconds: float | None = None) -> set[int]:
        """Serve the job until some descriptors are ready or `seconds` pass, and return the ready ones."""
        waiting = select.poll()
        for descriptor in (*readable, *(() if self._listener is None else (self._listener,))):
            waiting.register(descriptor, select.POLLIN)
        if urgent is not None:
            waiting.register(urgent, select.POLLPRI)
        deadline = float("inf") if seconds is None else time.monotonic() + seconds
        while (now := time.monotonic()) < deadline:
            wake = min(
                deadline, self.memory.next_sample if self.memory else deadline, now + _LONGEST_POLL_SECONDS
            )
            events = dict(waiting.poll(max(wake - now, 0) * 1000))
            if self._listener in events:
                if events.pop(self._listener) & select.POLLIN:
                    self._answer(self._listener)
                else:
                    waiting.unregister(self._listener)
            if events:
                return set(events)
            if self.memory and time.monotonic() >= self.memory.next_sample:
                self.memory.check()
        return set()

    def _answer(self, listener: int) -> None:
        # The caller may be killed or interrupted at any moment.
        with contextlib.suppress(FileNotFoundError, InterruptedError):
            call = fcntl.ioctl(listener, _RECEIVE, bytes(_CALL.size))
            identifier, pid, _, number, _, _, *arguments = _CALL.unpack(call)
            reply = (0, 0, _GO_AHEAD)
            if number == self._affinity_call:
                with contextlib.suppress(OSError, OverflowError):
                    reply = self._tell_affinity(listener, identifier, pid, *arguments[1:3])
            elif number in self._rename_calls:
                folder, path = arguments[:2] if self._rename_calls[number] else (None, arguments[0])
                self._before_rename(pid, folder, path)
            elif self.memory:
                self.memory.check()
            fcntl.ioctl(listener, _SEND, _REPLY.pack(identifier, *reply))

    def _tell_affinity(
        self, listener: int, identifier: int, pid: int, room: int, address: int
    ) -> tuple[int, int, int]:
        words = -(-self._processors // (8 * _WORD_BYTES))
        mask = (2**self._processors - 1).to_bytes(words * _WORD_BYTES, "little")
        if room < len(mask):
            return 0, -errno.EINVAL, 0
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
            # Only now is it certain that the file is the caller's, and not a later process's.
            fcntl.ioctl(listener, _IS_VALID, struct.pack("Q", identifier))
            os.pwrite(memory.fileno(), mask, address)
        return len(mask), 0, 0
