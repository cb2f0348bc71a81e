"""One job in a machine, as the runner sees it: probe the seal, serve its streams, keep its time."""

import contextlib
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ambit_replay.errors import MachineError
from ambit_replay.formats.sandbox import Limit, SealProbe
from ambit_replay.sandbox import probe
from ambit_replay.sandbox.base import FIXED_VARIABLES, ROOT_VARIABLES, Job, Outcome, Stream
from ambit_replay.sandbox.ceilings import LOOK_SECONDS
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, ChannelError
from ambit_replay.sandbox.docker.helper_programs.verbs import Requests
from ambit_replay.sandbox.docker.stdio import Stdio, wants_terminal
from ambit_replay.sandbox.machine.supervisor.messages import CANNOT_RUN, Ended, Place, Ready, Request

_DYING_SECONDS = 5
# How long the processes that a command left may go on starting, before they and their files are recorded.
_SETTLING_SECONDS = 5
_PROBE_METHOD = "read from /proc outside the job, while the machine's supervisor held the command back"


class _Input:
    """A channel, as `Stdio` wants it."""

    def __init__(self, channel: Channel) -> None:
        self.send, self.end_input = channel.send, channel.finish


class Execution:
    """Runs one job. The supervisor watches its memory, processes and disk, and this the other limits."""

    def __init__(self, job: Job, name: str, requests: Requests, closed: threading.Event) -> None:
        self._job = job
        self._name = name
        self._requests = requests
        self._closed = closed
        self._stdio = Stdio(job)
        self._limit: Limit | None = None
        self._stopped = False
        self._window: os.terminal_size | None = None

    def run(self, places: Sequence[Place], pinned: dict[str, bool]) -> Outcome:
        job = self._job
        ready: Ready = self._requests.ask("prepare", job=self._name, request=self._request(places, pinned))
        self._room = ready["room"]
        if refusal := ready["refusal"]:
            said = f"cannot run: {refusal}\n".encode()
            return Outcome(
                "exited", CANNOT_RUN, None, 0, Stream(), Stream(said[: job.limits.output], len(said)), None
            )
        seal = _check_seal(job, ready, [*pinned, *(place["target"] for place in places)])
        started = job.clock()
        with ThreadPoolExecutor(3, "machine") as pool, contextlib.ExitStack() as cleanup:
            feed, *outputs = (
                cleanup.enter_context(self._requests.channel("stream", job=self._name, number=number))
                for number in range(3)
            )
            readers = [pool.submit(self._read, number, each) for number, each in enumerate(outputs, 1)]
            cleanup.enter_context(self._stdio.feeding(_Input(feed)))
            # This frees a feeder that is stuck on a job that never read.
            cleanup.callback(feed.close)
            ended = self._start_and_watch(pool)
            ended_at, seconds = time.monotonic(), job.clock() - started
            self._drain(readers, ended_at + job.limits.seconds - seconds)
        # A process that was killed for its memory may well be why the command then ran out of time.
        if (
            ended
            and ended["limit"]
            and not self._stopped
            and (self._limit != "output" or ended["limit"] == "disk")
        ):
            self._limit = ended["limit"]
        self._note("output" if self._stdio.exceeded else None)
        left_running = self._left_running() if ended and job.leave_running else ()
        return Outcome(
            ending="stopped" if self._stopped else "limit" if self._limit else "exited",
            exit_code=None if ended is None or self._limit or self._stopped else ended["exit_code"],
            limit=self._limit,
            milliseconds=round(seconds * 1000),
            stdout=self._stdio.stdout.stream(),
            stderr=self._stdio.stderr.stream(),
            probe=seal,
            processors=ready["processors"],
            left_running=left_running,
            ended_at=ended_at,
        )

    def room(self, store: str) -> int:
        """Return how many bytes the changes in a store may take."""
        return self._room[store]

    def _request(self, places: Sequence[Place], pinned: dict[str, bool]) -> Request:
        job = self._job
        return Request(
            places=list(places),
            pinned=pinned,
            command=list(job.command),
            variables={**FIXED_VARIABLES, **ROOT_VARIABLES, **job.variables},
            working_folder=job.working_folder,
            terminal=wants_terminal(job),
            ports=list(job.ports),
            leave_running=job.leave_running,
            memory=job.limits.memory,
            processes=job.limits.processes,
            disk=job.limits.disk,
            processors=job.processors,
        )

    def _left_running(self) -> tuple[str, ...]:
        # After a limit, the wait would be more time for the work.
        seconds = 0 if self._limit or self._stopped else _SETTLING_SECONDS
        try:
            return tuple(self._requests.ask("left_running", job=self._name, seconds=seconds))
        except MachineError:
            if not self._closed.is_set():
                raise
            self._stopped = True
            return ()

    def _start_and_watch(self, pool: ThreadPoolExecutor) -> Ended | None:
        """Start the command, and watch it until it ends. There is no `Ended` if the machine was closed."""
        if self._is_told_to_stop():
            self._stopped = True
            self._requests.ask("kill", job=self._name)
        self._follow_window()
        running: Future[Ended] = pool.submit(self._requests.ask, "run", job=self._name)
        try:
            try:
                self._watch(running)
            except BaseException:
                self._requests.ask("kill", job=self._name)
                raise
            return running.result()
        except MachineError:
            if not self._closed.is_set():
                raise
            self._stopped = self._limit is None
            return None

    def _watch(self, running: Future[Ended]) -> None:
        deadline = self._job.clock() + self._job.limits.seconds
        while not wait([running], min(LOOK_SECONDS, max(deadline - self._job.clock(), 0))).done:
            self._follow_window()
            self._stopped = self._is_told_to_stop()
            self._note("output" if self._stdio.exceeded else None)
            self._note("seconds" if self._job.clock() >= deadline else None)
            if self._stopped or self._limit:
                self._end(running)
                return

    def _end(self, running: Future[Ended]) -> None:
        if self._job.leave_running and self._limit != "output":
            self._requests.ask("hang_up", job=self._name)
            # A process that traces the command can keep its death from being seen.
            if wait([running], _DYING_SECONDS).done:
                return
        self._requests.ask("kill", job=self._name)

    def _drain(self, readers: Sequence[Future[None]], deadline: float) -> None:
        """Wait for the rest of the output. A slow channel has until the deadline."""
        while wait(readers, LOOK_SECONDS).not_done:
            if self._limit or self._is_told_to_stop() or time.monotonic() > deadline:
                self._stdio.abandon()

    def _read(self, number: int, output: Channel) -> None:
        with contextlib.suppress(ChannelError):
            while data := output.receive():
                self._stdio.deliver(number, data)

    def _follow_window(self) -> None:
        if wants_terminal(self._job) and (window := os.get_terminal_size(1)) != self._window:
            self._window = window
            self._requests.ask("resize", job=self._name, columns=window.columns, lines=window.lines)

    def _is_told_to_stop(self) -> bool:
        return self._closed.is_set() or (self._job.stop is not None and self._job.stop.is_set())

    def _note(self, limit: Limit | None) -> None:
        """Keep the first reason to end the job."""
        if self._limit is None and not self._stopped:
            self._limit = limit


def _check_seal(job: Job, ready: Ready, own_mounts: Sequence[str]) -> SealProbe:
    return probe.check_seal(
        job,
        interfaces=probe.parse_interfaces(ready["interfaces"]),
        routes=probe.parse_routes(ready["routes"], ready["ipv6_routes"]),
        mounts=probe.parse_mounts(ready["mounts"]),
        method=_PROBE_METHOD,
        own_mounts=own_mounts,
    )
