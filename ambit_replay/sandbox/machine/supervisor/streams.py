"""A job's standard streams, which end with its command even if other processes still hold them."""

import contextlib
import fcntl
import os
import select
import struct
import termios
import threading

from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel

_PIECE_BYTES = 2**16
_UNLOCK_TERMINAL, _OPEN_TERMINAL = 0x4004_5431, 0x5441


class Streams:
    """Three pipes, or one terminal. `for_job` is the descriptors to hand over."""

    def __init__(self, terminals: str | None, owner: int) -> None:
        self._ended = threading.Event()
        self._wakers: list[int] = []
        self._lock = threading.Lock()
        if terminals is None:
            (job_input, feed), (output, job_output), (errors, job_errors) = os.pipe(), os.pipe(), os.pipe()
            self._ours, self.for_job = {0: feed, 1: output, 2: errors}, [job_input, job_output, job_errors]
        else:
            outside = os.open(f"{terminals}/ptmx", os.O_RDWR | os.O_NOCTTY)
            fcntl.ioctl(outside, _UNLOCK_TERMINAL, bytes(4))
            inside = fcntl.ioctl(outside, _OPEN_TERMINAL, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)
            os.set_inheritable(inside, False)
            self._ours = {0: os.dup(outside), 1: os.dup(outside), -1: outside}
            self.for_job = [inside] * 3
        for descriptor in self.for_job:
            # Any of the machine's users may then open /dev/stdout.
            os.fchown(descriptor, owner, owner)
            os.fchmod(descriptor, 0o666)

    def handed_over(self) -> None:
        for descriptor in set(self.for_job):
            os.close(descriptor)

    def carry(self, number: int, channel: Channel) -> None:
        """Join one stream to a channel, until the command ends."""
        if (descriptor := self._ours.pop(number, None)) is None:
            return
        if number:
            self._send(descriptor, channel)
            return
        with contextlib.suppress(OSError), open(descriptor, "wb") as feed:
            while data := channel.receive():
                feed.write(data)
                feed.flush()

    def resize(self, columns: int, lines: int) -> None:
        with contextlib.suppress(OSError, KeyError):
            termios.tcsetwinsize(self._ours[-1], (lines, columns))

    def end(self) -> None:
        """Say that the command has ended."""
        with self._lock:
            self._ended.set()
            for waker in self._wakers:
                os.eventfd_write(waker, 1)

    def close(self) -> None:
        self.end()
        while self._ours:
            os.close(self._ours.popitem()[1])

    def _send(self, output: int, channel: Channel) -> None:
        with self._lock:
            self._wakers.append(waker := os.eventfd(self._ended.is_set()))
        waiting = select.poll()
        for descriptor in (output, waker):
            waiting.register(descriptor, select.POLLIN)
        with contextlib.suppress(OSError):
            while waker not in dict(waiting.poll()) and (data := os.read(output, _PIECE_BYTES)):
                channel.send(data)
            # Polling makes a terminal take in what is on its way.
            waiting.poll(0)
            (unread,) = struct.unpack("i", fcntl.ioctl(output, termios.FIONREAD, bytes(4)))
            channel.send(os.read(output, unread))
        with self._lock:
            self._wakers.remove(waker)
            os.close(waker)
        threading.Thread(target=_discard, args=(output,), daemon=True).start()


def _discard(output: int) -> None:
    """Read on, so that a process that was left running neither blocks nor dies when it prints."""
    with contextlib.suppress(OSError), open(output, "rb", buffering=0) as stream:
        while stream.read(_PIECE_BYTES):
            pass
