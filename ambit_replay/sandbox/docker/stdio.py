"""Joining a job's standard streams to a file, a channel or the user's terminal."""

import contextlib
import os
import select
import socket
import termios
import threading
import tty
from collections.abc import Iterator
from typing import Protocol

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import Job
from ambit_replay.sandbox.streams import STDOUT, StreamCollector

_PIECE_BYTES = 2**16
_LOOK_UP_MILLISECONDS = 20


class Input(Protocol):
    """Where a job's standard input is sent."""

    def send(self, data: bytes) -> None: ...

    def end_input(self) -> None: ...


def wants_terminal(job: Job) -> bool:
    return job.interactive and os.isatty(0) and os.isatty(1)


class Stdio:
    """Connects the standard input, output and error of a job that is reached through a connection."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._abandoned = threading.Event()
        self.stdout = StreamCollector(job.limits.output, start_only=job.limits.stop_on_output)
        self.stderr = StreamCollector(job.limits.output, start_only=job.limits.stop_on_output)

    @property
    def exceeded(self) -> bool:
        """Whether the job must be stopped for its output."""
        return self._job.limits.stop_on_output and (self.stdout.exceeded or self.stderr.exceeded)

    @contextlib.contextmanager
    def feeding(self, job_input: Input) -> Iterator[None]:
        """Send the job its input for as long as the block lasts."""
        with contextlib.ExitStack() as stack:
            source = self._open_input(stack)
            if source is None:
                job_input.end_input()
            else:
                feeder = threading.Thread(target=self._feed, args=(source, job_input), daemon=True)
                feeder.start()
                stack.callback(feeder.join)
                # The feeder may be stuck on a job that never read.
                stack.callback(job_input.end_input)
            stack.callback(self.abandon)
            yield

    def deliver(self, stream: int, data: bytes) -> None:
        if self._job.interactive:
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(stream, data) :]
        elif stream == STDOUT and self._job.channel is not None:
            self._send(self._job.channel, data)
        else:
            (self.stdout if stream == STDOUT else self.stderr).add(data)

    def abandon(self) -> None:
        """Stop waiting on the other end of a channel."""
        self._abandoned.set()

    def _open_input(self, stack: contextlib.ExitStack) -> int | None:
        if self._job.interactive:
            if wants_terminal(self._job):
                stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
                tty.setraw(0, termios.TCSADRAIN)
            return 0
        if self._job.channel is not None:
            return self._job.channel.fileno()
        if self._job.stdin is None:
            return None
        try:
            return stack.enter_context(self._job.stdin.open("rb", buffering=0)).fileno()
        except OSError as error:
            raise MachineError(f"{self._job.stdin} cannot be read: {error.strerror}.") from None

    def _feed(self, source: int, job_input: Input) -> None:
        with contextlib.suppress(OSError):
            while self._await(source, select.POLLIN) and (data := os.read(source, _PIECE_BYTES)):
                job_input.send(data)
        job_input.end_input()

    def _send(self, channel: socket.socket, data: bytes) -> None:
        # Output that nobody is left to read is dropped.
        with contextlib.suppress(OSError, ValueError):
            while data and self._await(channel.fileno(), select.POLLOUT):
                with contextlib.suppress(BlockingIOError):
                    data = data[channel.send(data, socket.MSG_DONTWAIT) :]

    def _await(self, descriptor: int, event: int) -> bool:
        poller = select.poll()
        poller.register(descriptor, event)
        while not self._abandoned.is_set():
            if descriptor == 0:
                # macOS cannot poll a terminal.
                if select.select([0], [], [], _LOOK_UP_MILLISECONDS / 1000)[0]:
                    return True
            elif poller.poll(_LOOK_UP_MILLISECONDS):
                return True
        return False
