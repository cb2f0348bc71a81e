"""One job's container, from its start to the death of its last process."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import Literal

from ambit_replay.errors import MachineError
from ambit_replay.formats.sandbox import Limit, SealProbe
from ambit_replay.sandbox.base import Job, Outcome
from ambit_replay.sandbox.docker import probe as seal_probe
from ambit_replay.sandbox.docker.attachment import Attachment
from ambit_replay.sandbox.docker.engine import ENGINE_ERRORS, Engine, Settings, engine_call
from ambit_replay.sandbox.docker.settings import allowed_processes
from ambit_replay.sandbox.docker.stdio import Stdio, wants_terminal
from ambit_replay.sandbox.docker.volumes.disk_limit import DiskMeter
from ambit_replay.sandbox.streams import STDOUT

_KILLED = 128 + 9
_TICK_SECONDS = 0.02
_DISK_SECONDS = 0.05
_COUNT_SECONDS = 0.5
_START_SECONDS = 120
# The pauses between looks for the engine's word of a kill for memory.
_LATE_EVENT_SECONDS = (0.1, 0.3, 1)
# Measuring a large workspace again and again should take only a small share of a core.
_REST_PER_MEASURE = 4
# How runtimes say that the program, and not the engine, is why a container did not start.
_NOT_STARTABLE = ("exec:", "executable file", "exec format error", "chdir", "mkdir")
_FULL_DISK = "no space left on device"

Cause = Limit | Literal["stopped"]


class NoShellError(Exception):
    """The root's `/bin/sh` is missing or does not work. The command has not been started."""


class JobContainer:
    """The container of one job.

    Run it once, and then remove it.
    """

    def __init__(self, engine: Engine, job: Job, settings: Settings, *, gated: bool) -> None:
        self._engine = engine
        self._job = job
        self._gated = gated
        self._terminal = wants_terminal(job)
        self._stdio = Stdio(job)
        self._report: bytes | None = None
        self._reported = threading.Event()
        self._ended = threading.Event()
        self._breach: Limit | None = None
        self._terminal_size: os.terminal_size | None = None
        start = (
            seal_probe.gated_start(job, counted=engine.info.get("PidsLimit", False))
            if gated
            else seal_probe.direct_start(job)
        )
        host = settings["HostConfig"] | {"Init": not gated}
        self._id = engine.create("job", settings | start | {"Tty": self._terminal, "HostConfig": host})

    def remove(self) -> None:
        self._engine.remove(self._id)

    def run(self, is_stopped: Callable[[], bool], disk: DiskMeter) -> Outcome:
        probe = None
        if not self._gated and not self._job.network:
            probe = seal_probe.probe_description(self._engine, self._job, self._id)
        with contextlib.ExitStack() as stack:
            if (attachment := self._start(stack)) is None:
                return self._outcome(None, seal_probe.CANNOT_RUN, 0, probe)
            if self._gated:
                probe = self._probe_from_inside()
            if is_stopped():
                self._engine.kill(self._id)
                return self._conclude("stopped", 0, probe)
            self._fit_terminal()
            if self._gated:
                with contextlib.suppress(OSError):
                    attachment.send(seal_probe.RELEASE)
            began = self._job.clock()
            with self._stdio.feeding(attachment):
                threading.Thread(target=self._watch_disk, args=(disk,), daemon=True).start()
                threading.Thread(target=self._watch_processes, daemon=True).start()
                cause = self._await_end(began + self._job.limits.seconds, is_stopped)
                seconds = self._job.clock() - began
                if cause is not None:
                    self._stdio.abandon()
                    self._engine.kill(self._id)
                    self._ended.wait(_START_SECONDS)
            return self._conclude(cause, seconds, probe)

    def _start(self, stack: contextlib.ExitStack) -> Attachment | None:
        try:
            # Podman looks for the program as it attaches, and Docker as it starts.
            attachment = Attachment(self._engine, self._id, terminal=self._terminal)
            stack.callback(attachment.close)
            threading.Thread(target=self._read, args=(attachment,), daemon=True).start()
            with engine_call("start a container"):
                self._engine.api.start(self._id)
        except MachineError as error:
            if _FULL_DISK in error.message or not any(sign in error.message for sign in _NOT_STARTABLE):
                raise
            if self._gated:
                raise NoShellError from None
            return None
        return attachment

    def _probe_from_inside(self) -> SealProbe | None:
        if not self._reported.wait(_START_SECONDS):
            raise MachineError(
                "The container did not answer the seal probe.", "See that the Docker engine is healthy."
            )
        if self._report is None:
            if self._final_state()["ExitCode"] == _KILLED:
                raise MachineError("The container was killed before its command started.", "Try again.")
            raise NoShellError
        return None if self._job.network else seal_probe.probe_report(self._engine, self._job, self._report)

    def _read(self, attachment: Attachment) -> None:
        try:
            chunks, report = attachment.chunks(), b""
            for stream, data in chunks if self._gated else ():
                report += data if stream == STDOUT else b""
                if report.endswith(seal_probe.REPORT_END) or len(report) > seal_probe.MAX_REPORT_BYTES:
                    self._report = report
                    self._reported.set()
                    break
            for stream, data in chunks:
                self._stdio.deliver(stream, data)
        finally:
            self._reported.set()
            self._ended.set()

    def _await_end(self, deadline: float, is_stopped: Callable[[], bool]) -> Cause | None:
        """Why the job must be killed, or None if it ended by itself."""
        while not self._ended.wait(min(_TICK_SECONDS, deadline - self._job.clock())):
            if is_stopped():
                return "stopped"
            if self._stdio.exceeded:
                return "output"
            if self._breach:
                return self._breach
            if self._job.clock() >= deadline:
                return "seconds"
            self._fit_terminal()
        return None

    def _watch_disk(self, disk: DiskMeter) -> None:
        rest = _DISK_SECONDS
        # A failed volume container is reported by the measurement at the end.
        with contextlib.suppress(MachineError):
            while not self._breach and not self._ended.wait(rest):
                began = time.monotonic()
                if disk.is_over(self._id):
                    self._breach = "disk"
                rest = max(_DISK_SECONDS, _REST_PER_MEASURE * (time.monotonic() - began))

    def _watch_processes(self) -> None:
        # The kernel holds this limit whether or not the engine can count.
        with contextlib.suppress(*ENGINE_ERRORS):
            while not self._breach and not self._ended.wait(_COUNT_SECONDS):
                count = self._engine.api.stats(self._id, stream=False, one_shot=True).get("pids_stats", {})
                if count.get("current", 0) > allowed_processes(self._job.limits):
                    self._breach = "processes"

    def _fit_terminal(self) -> None:
        if self._terminal and (size := os.get_terminal_size(1)) != self._terminal_size:
            self._terminal_size = size
            with contextlib.suppress(*ENGINE_ERRORS):
                self._engine.api.resize(self._id, height=size.lines, width=size.columns)

    def _final_state(self) -> Settings:
        state: Settings = self._engine.inspect(self._id)["State"]
        if state["Running"]:
            with engine_call("see a container end"):
                self._engine.api.wait(self._id, timeout=_START_SECONDS)
            state = self._engine.inspect(self._id)["State"]
        return state

    def _conclude(self, cause: Cause | None, seconds: float, probe: SealProbe | None) -> Outcome:
        state = self._final_state()
        was_killed = state["ExitCode"] == _KILLED
        if cause == "seconds" and not was_killed and self._job.channel is None:
            # It ended in time, and only the engine was late in saying so.
            cause, seconds = None, self._job.limits.seconds
        if cause is None and self._stdio.exceeded:
            cause = "output"
        if cause in (None, "seconds") and state["OOMKilled"]:
            cause = "memory"
        if cause is None and was_killed and self._has_late_memory_event():
            cause = "memory"
        return self._outcome(cause or self._breach, state["ExitCode"], seconds, probe)

    def _has_late_memory_event(self) -> bool:
        """Say whether the engine reported an out-of-memory kill after the exit.

        The engine leaves a kill out of a container's state if it hears of the exit first.
        """
        for seconds in _LATE_EVENT_SECONDS:
            time.sleep(seconds)
            if self._has_memory_event():
                return True
        return False

    def _has_memory_event(self) -> bool:
        with engine_call("list a container's events"):
            now = datetime.fromisoformat(self._engine.api.info()["SystemTime"]).timestamp()
            wanted = {"container": self._id, "event": "oom"}
            return bool(list(self._engine.api.events(since=1, until=f"{now:.6f}", filters=wanted)))

    def _outcome(self, cause: Cause | None, code: int, seconds: float, probe: SealProbe | None) -> Outcome:
        return Outcome(
            ending="exited" if cause is None else "stopped" if cause == "stopped" else "limit",
            exit_code=code if cause is None else None,
            limit=None if cause == "stopped" else cause,
            milliseconds=round(seconds * 1000),
            stdout=self._stdio.stdout.stream(),
            stderr=self._stdio.stderr.stream(),
            probe=probe,
        )
