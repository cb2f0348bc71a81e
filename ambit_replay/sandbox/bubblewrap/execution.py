"""One job, as the runner sees it: probe the seal, fill the mounts, watch the limits, capture."""

import contextlib
import os
import socket
import time

from ambit_replay.formats.sandbox import Limit, SealProbe
from ambit_replay.sandbox import probe
from ambit_replay.sandbox.base import Job, Outcome
from ambit_replay.sandbox.bubblewrap.connection import Launcher, LaunchError, answer
from ambit_replay.sandbox.bubblewrap.launcher.messages import Ended, Ready, Request, Start, send
from ambit_replay.sandbox.bubblewrap.launcher.processes import JobProcesses
from ambit_replay.sandbox.bubblewrap.ports import Port
from ambit_replay.sandbox.bubblewrap.relay import Relay, end_writing
from ambit_replay.sandbox.bubblewrap.stdio import StandardStreams
from ambit_replay.sandbox.bubblewrap.storage import JobStorage
from ambit_replay.sandbox.ceilings import LOOK_SECONDS

# The kernel refuses a process only past the limit, where it will be seen. One more is bubblewrap's.
_SPARE_PROCESSES = 2
_COMPLAINT_SECONDS = 1
_PROBE_METHOD = "read from /proc outside the sandbox, while bubblewrap held the command back"


class Execution:
    """Runs one job, and watches its limits."""

    def __init__(self, job: Job, launcher: Launcher, relay: Relay, streams: StandardStreams) -> None:
        self._job = job
        self._launcher = launcher
        self._relay = relay
        self._streams = streams
        self._limit: Limit | None = None
        self._stopped = False
        self._answered = False
        self.supervised = False

    def run(self, request: Request) -> Outcome:
        job = self._job
        with contextlib.ExitStack() as cleanup:
            peer = cleanup.enter_context(self._launcher.submit(request, self._streams.for_job))
            self._streams.handed_over()
            cleanup.callback(_kill_and_wait, peer)
            ready, descriptors = self._wait_until_ready(peer)
            for descriptor in descriptors:
                cleanup.callback(os.close, descriptor)
            overlay_count = sum(place["kind"] == "overlay" for place in request["places"])
            if len(descriptors) != 2 + overlay_count + len(job.ports):
                raise LaunchError("the runner has too many open files")
            store_folder, proc, *others = descriptors
            seal = None if job.network else _check_seal(job, ready)
            self.supervised = ready["supervised"]
            store = JobStorage(job, request, store_folder, others[:overlay_count])
            for listener, path in zip(others[overlay_count:], job.ports.values(), strict=True):
                cleanup.callback(Port(self._relay, listener, path).close)

            started = job.clock()
            ended = self._start_and_watch(peer, proc, store)
            ended_at, seconds = time.monotonic(), job.clock() - started
            self._drain(ended_at + job.limits.seconds - seconds)
            if ended is not None and ended["killed_for_memory"] and self._limit in (None, "seconds"):
                self._limit = None if self._stopped else "memory"
            if ended is not None and ended["processes_left"] > job.limits.processes:
                self._note("processes")
            self._note_output()
            is_full, collected = store.is_over_limit(), store.capture()
            # This outranks any other limit, since it is why files were cut or lost.
            if (is_full or collected.cut or collected.lost) and not self._stopped:
                self._limit = "disk"
        return Outcome(
            ending="stopped" if self._stopped else "limit" if self._limit else "exited",
            exit_code=None if ended is None or self._limit or self._stopped else self._exit_code(ended),
            limit=self._limit,
            milliseconds=round(seconds * 1000),
            stdout=self._streams.stdout.stream(),
            stderr=self._streams.stderr.stream(),
            probe=seal,
            files_lost=collected.lost,
            processors=request["processors"],
            ended_at=ended_at,
        )

    def _wait_until_ready(self, peer: socket.socket) -> tuple[Ready, list[int]]:
        try:
            return answer(peer)
        except LaunchError as error:
            self._drain(time.monotonic() + _COMPLAINT_SECONDS)
            raise LaunchError(self._complaint() or str(error)) from None

    def _complaint(self) -> str:
        return self._streams.stderr.stream().kept.decode(errors="replace").strip()

    def _start_and_watch(self, peer: socket.socket, proc: int, store: JobStorage) -> Ended | None:
        """Start the job, and watch it until it ends.

        Returns once every process is dead. There is no `Ended` if the job was stopped from elsewhere.
        """
        processes = self._job.limits.processes + _SPARE_PROCESSES
        if self._is_told_to_stop():
            _kill_and_wait(peer)
            self._stopped = True
            return None
        try:
            send(
                peer,
                Start(
                    store_bytes=store.ceiling.hard_bytes,
                    store_files=store.ceiling.hard_files,
                    processes=processes,
                ),
            )
            self._watch(peer, proc, store)
            end_writing(peer)
            ended: Ended = answer(peer)[0]
        except (LaunchError, ConnectionError):
            if not self._launcher.closed:
                raise
            # Another thread is closing the sandbox. This waits until that has killed everything.
            self._launcher.close()
            self._stopped = self._limit is None
            return None
        return ended

    def _watch(self, peer: socket.socket, proc: int, store: JobStorage) -> None:
        """Serve the job until it ends, or must be ended."""
        self._relay.when_readable(peer.fileno(), self._note_answer)
        now = time.monotonic()
        deadline = self._job.clock() + self._job.limits.seconds
        next_look, processes = now + LOOK_SECONDS, JobProcesses(proc)
        while not (self._answered or self._limit or self._stopped):
            if (left := deadline - self._job.clock()) <= 0:
                self._note("seconds")
            elif now >= next_look:
                next_look = now + LOOK_SECONDS
                self._stopped = self._is_told_to_stop()
                self._streams.follow_window()
                self._note("disk" if store.is_over_limit() else None)
                self._note("processes" if processes.are_sampled_over(self._job.limits.processes) else None)
            else:
                self._relay.turn(min(next_look - now, left))
                self._note_output()
                now = time.monotonic()

    def _drain(self, deadline: float) -> None:
        """Pass on what the dead job left in its pipes and ports. A slow channel has until the deadline."""
        while True:
            given_up = self._limit or self._launcher.closed or self._is_told_to_stop()
            waiting = not (self._streams.drained or given_up) and time.monotonic() < deadline
            if not self._relay.turn(LOOK_SECONDS if waiting else 0) and not waiting:
                return

    def _is_told_to_stop(self) -> bool:
        return self._job.stop is not None and self._job.stop.is_set()

    def _note_answer(self) -> None:
        self._answered = True

    def _note_output(self) -> None:
        if self._job.limits.stop_on_output and (
            self._streams.stdout.exceeded or self._streams.stderr.exceeded
        ):
            self._note("output")

    def _note(self, limit: Limit | None) -> None:
        """Keep the first reason to end the job."""
        if self._limit is None and not self._stopped:
            self._limit = limit

    def _exit_code(self, ended: Ended) -> int:
        if ended["command_ran"]:
            return ended["exit_code"]
        # Nothing of the job's has run, so these are bubblewrap's own words.
        complaint = self._streams.stderr.stream()
        if complaint.truncated or not complaint.kept:
            return 127
        if complaint.kept.startswith(b"bwrap: execvp "):
            return 127 if complaint.kept.endswith(b": No such file or directory\n") else 126
        if complaint.kept.startswith(b"bwrap: Can't chdir "):
            return 126
        raise LaunchError(self._complaint())


def _check_seal(job: Job, ready: Ready) -> SealProbe:
    return probe.check_seal(
        job,
        interfaces=probe.parse_interfaces(ready["interfaces"]),
        routes=probe.parse_routes(ready["routes"], ready["ipv6_routes"]),
        mounts=probe.parse_mounts(ready["mounts"]),
        method=_PROBE_METHOD,
    )


def _kill_and_wait(peer: socket.socket) -> None:
    """Kill a job, and wait until it is dead.

    The launcher closes its side only when the job is dead.
    """
    end_writing(peer)
    with contextlib.suppress(OSError):
        while peer.recv(4096):
            pass
