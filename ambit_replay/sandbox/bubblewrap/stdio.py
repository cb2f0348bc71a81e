"""A job's standard streams. It gets pipes or a terminal of its own: a file would show it a host path."""

import contextlib
import fcntl
import os
import socket
import termios
import tty
from typing import Self

from ambit_replay.sandbox.base import Job
from ambit_replay.sandbox.bubblewrap.relay import Pump, Relay
from ambit_replay.sandbox.streams import StreamCollector


class StandardStreams:
    """Connects a job's standard input, output and error.

    `for_job` is the three descriptors to hand over. The relay serves their other ends.
    """

    def __init__(self, job: Job, relay: Relay) -> None:
        self.stdout = StreamCollector(job.limits.output, start_only=job.limits.stop_on_output)
        self.stderr = StreamCollector(job.limits.output, start_only=job.limits.stop_on_output)
        self.has_terminal = job.interactive and os.isatty(0) and os.isatty(1)
        self.for_job = [0, 1, 2]
        self._job = job
        self._relay = relay
        self._outputs: list[Pump] = []
        self._open: set[int] = set()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with self._cleanup as cleanup:
            cleanup.callback(lambda: self._close(*self._open))
            if self.has_terminal:
                self._open_terminal()
            elif not self._job.interactive:
                self._open_pipes()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def handed_over(self) -> None:
        """Close our copies of the job's ends, so that each stream ends with the job."""
        self._close(*self.for_job)

    def follow_window(self) -> None:
        if self.has_terminal:
            with contextlib.suppress(OSError):
                fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8)))

    @property
    def drained(self) -> bool:
        return all(pump.ended for pump in self._outputs)

    def _open_pipes(self) -> None:
        job_input, feed = self._own(*os.pipe())
        output, job_output = self._own(*os.pipe())
        errors, job_errors = self._own(*os.pipe())
        self.for_job = [job_input, job_output, job_errors]
        os.set_blocking(feed, False)
        self._outputs.append(Pump(self._relay, errors, self.stderr.add))
        source: int | socket.socket
        if self._job.channel is not None:
            source = channel = self._cleanup.enter_context(_without_timeout(self._job.channel))
            self._outputs.append(Pump(self._relay, output, channel, lambda: self._close(output)))
        else:
            self._outputs.append(Pump(self._relay, output, self.stdout.add))
            if self._job.stdin is None:
                self._close(feed)
                return
            (source,) = self._own(os.open(self._job.stdin, os.O_RDONLY))
        Pump(self._relay, source, feed, lambda: self._close(feed))

    def _open_terminal(self) -> None:
        self._terminal, inside = self._own(*os.openpty())
        self.for_job = [inside] * 3
        settings = termios.tcgetattr(0)
        termios.tcsetattr(inside, termios.TCSANOW, settings)
        self.follow_window()
        self._cleanup.callback(termios.tcsetattr, 0, termios.TCSADRAIN, settings)
        tty.setraw(0, termios.TCSANOW)
        os.set_blocking(self._terminal, False)
        Pump(self._relay, 0, self._terminal)
        self._outputs.append(Pump(self._relay, self._terminal, 1))

    def _own(self, *descriptors: int) -> tuple[int, ...]:
        self._open.update(descriptors)
        return descriptors

    def _close(self, *descriptors: int) -> None:
        for descriptor in self._open.intersection(descriptors):
            self._open.remove(descriptor)
            os.close(descriptor)


def _without_timeout(peer: socket.socket) -> socket.socket:
    """Remove a socket's timeout.

    Python would wait out a socket's timeout before even trying a call that cannot block.
    """
    return socket.socket(fileno=os.dup(peer.fileno()))
