"""One job's use of the mirrors: what it may have, what it was given, and why it was stopped."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ambit_replay.environments.pip.index import MIRROR_VARIABLE
from ambit_replay.errors import MachineError
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.case import CaseDefinition
from ambit_replay.formats.document import Blob
from ambit_replay.formats.mirrors import MAX_NOTES, MAX_PATHS, MirrorTape
from ambit_replay.gateway.mirrors.apt_sources import AptSystem
from ambit_replay.gateway.mirrors.cache import AbandonedError, Allowance, TooLargeError
from ambit_replay.gateway.mirrors.clients import ADDRESS, with_mirrors
from ambit_replay.gateway.mirrors.indexes import Indexes, refuse_if_core, unfiltered_mirrors
from ambit_replay.gateway.mirrors.routes import content_type, noted, route
from ambit_replay.gateway.mirrors.server import Response, serve
from ambit_replay.gateway.record.clock import RunClock
from ambit_replay.sandbox.base import Job
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import Tree

# How much of each wait for an upstream counts against the job's time.
_COUNTED_SECONDS = 1
_ENDED = Response(503, "the mirrors have stopped serving this run")
_NOT_FOUND = Response(404, "the mirror has no such file as of the case's cutoff")


@dataclass(frozen=True)
class MirrorRequest:
    """What one job may have of the mirrors. The files that it gets are kept in `blobs`.

    `tape`, whose files are in `blobs` already, answers first. With `air_gapped`, nothing else does.
    """

    case: CaseDefinition
    budget: Budget
    root: Tree
    blobs: Blobs
    tape: MirrorTape | None
    air_gapped: bool
    # Called with the job's own tape.
    on_finish: Callable[[MirrorTape], None]


@contextlib.contextmanager
def open_session(
    indexes: Indexes, request: MirrorRequest, stop: threading.Event
) -> Iterator["MirrorSession"]:
    """Serve the mirrors to the jobs that the session adapts. `stop` is set to end them."""
    session = MirrorSession(indexes, request, stop)
    with serve(session) as session.socket, contextlib.closing(session):
        yield session


class MirrorSession:
    """Answers a job's requests, each path always in the same way, and keeps the tape of them."""

    socket: Path

    def __init__(self, indexes: Indexes, request: MirrorRequest, stop: threading.Event) -> None:
        self._indexes, self._request, self._stop = indexes, request, stop
        self._image = image = AptSystem.of_root(request.root.folder)
        self._mirrors = request.case.mirrors or ()
        self._tape = request.tape or MirrorTape()
        self._taped = self._tape.answers()
        self._undated = set(() if request.air_gapped else unfiltered_mirrors(request.case, image))
        self._clock = RunClock()
        self._ended = threading.Event()
        self._changed = threading.Condition()
        self._fetching: set[str] = set()
        self._served: dict[str, Blob | None] = {}
        self._left = request.budget.download_bytes
        self._refused: dict[str, None] = {}
        self._untaped: dict[str, None] = {}
        self._over_budget = False
        self._fault: MachineError | None = None

    def adapt(self, job: Job) -> Job:
        return dataclasses.replace(
            with_mirrors(job, self._request.case, self.socket, self._image),
            clock=lambda: job.clock() + self._clock() - time.monotonic(),
        )

    def read(self, url: str, accept: str) -> Response:
        found = route(url, accept, self._mirrors, self._image)
        if found.path is None:
            return self.refuse(url) if found.refused else _NOT_FOUND
        path = found.path
        with self._changed:
            self._changed.wait_for(lambda: path not in self._fetching)
            if is_new := path not in self._served and not self._ended.is_set():
                self._fetching.add(path)
        if is_new:
            try:
                self._answer(path)
            finally:
                with self._changed:
                    self._fetching.discard(path)
                    self._changed.notify_all()
        if self._ended.is_set():
            return _ENDED
        if path not in self._served:
            return Response(404, "the run that is being replayed never asked for this file")
        if (blob := self._served[path]) is None:
            return _NOT_FOUND
        return Response(200, "OK", content_type(path), blob.size, self._request.blobs.chunks(blob, path))

    def refuse(self, url: str) -> Response:
        with self._changed:
            if len(self._refused) < MAX_NOTES:
                self._refused[noted(url)] = None
        # apt takes 503 as it takes having no network: it warns, and goes on with the sources that work.
        status = 503 if "/dists/" in url else 403
        mirrors = ", ".join(self._mirrors)
        return Response(
            status, f"{noted(url)} is refused; the only network is reading these mirrors: {mirrors}"
        )

    def close(self) -> None:
        self._ended.set()

    def finish(self) -> MirrorTape:
        """Stop serving, and return the tape.

        Raises:
            MachineError: An upstream failed, so that what the job did says nothing about it.
        """
        self.close()
        with self._changed:
            # A client may give up on an upstream that hangs, which is still the upstream's failure.
            while self._fetching and not self._stop.is_set():
                self._changed.wait(0.1)
            if self._fault:
                raise self._fault
            files = {path: blob for path, blob in self._served.items() if blob}
            unfiltered = {
                mirror
                for path in files
                for mirror in (self._tape.unfiltered if path in self._taped else self._undated)
                if path.startswith(f"{mirror}/")
            }
            tape = MirrorTape(
                files=files,
                not_found=tuple(sorted(self._served.keys() - files.keys())),
                refused=self._refused_addresses(),
                unfiltered=tuple(sorted(unfiltered)),
                over_budget=self._over_budget,
                replayed=self._request.air_gapped,
                untaped=tuple(self._untaped),
            )
        self._request.on_finish(tape)
        return tape

    def _answer(self, path: str) -> None:
        """Put a path's answer in `_served`, or else note why it has none."""
        try:
            if path in self._taped:
                self._count(path, self._taped[path])
            elif not self._request.air_gapped:
                self._fetch(path)
            elif self._tape.over_budget:
                # What the recorded job asked for last was never served, and so is on no tape.
                raise TooLargeError
            elif len(self._untaped) < MAX_NOTES:
                with self._changed:
                    self._untaped[path] = None
        except AbandonedError:
            pass
        except TooLargeError:
            self._end()
        except MachineError as error:
            self._end(error)
        except OSError as error:
            self._end(MachineError.from_os_error(error))
        # Whatever else breaks is not the job's doing either. The error's text may quote an address.
        except Exception as error:  # noqa: BLE001
            self._end(MachineError(f"The mirrors failed on an upstream's answer ({type(error).__name__})."))

    def _fetch(self, path: str) -> None:
        with self._clock.waiting() as wait:
            wait.began += _COUNTED_SECONDS
            allowance, cutoff = Allowance(self._left, self._ended), self._request.case.cutoff
            blob = self._indexes.fetch(path, cutoff, self._image, allowance, self._note_undated_pypi)
            if blob and blob.size <= self._left and not self._ended.is_set():
                self._indexes.copy(blob, self._request.blobs)
        self._count(path, blob)

    def _note_undated_pypi(self) -> None:
        remedy = f"Set {MIRROR_VARIABLE} to an index that gives upload times (PEP 700)."
        refuse_if_core(self._request.case, "pypi", remedy)
        with self._changed:
            self._undated.add("pypi")

    def _count(self, path: str, blob: Blob | None) -> None:
        with self._changed:
            if self._ended.is_set():
                return
            if len(self._served) >= MAX_PATHS or (blob and blob.size > self._left):
                raise TooLargeError
            self._left -= blob.size if blob else 0
            self._served[path] = blob

    def _end(self, fault: MachineError | None = None) -> None:
        """Stop the job, for an upstream's fault or else for going over its budget."""
        with self._changed:
            if not (self._fault or self._over_budget):
                self._fault, self._over_budget = fault, fault is None and not self._ended.is_set()
            if not self._ended.is_set():
                self._stop.set()
            self._ended.set()

    def _refused_addresses(self) -> tuple[str, ...]:
        """List what was refused. An image may hold the address of an upstream, which no record may."""
        if not self._refused:
            return ()
        hosts, addresses = self._indexes.upstreams.hosts(self._image, self._request.case.cutoff), []
        for address in self._refused:
            if address.startswith(f"{ADDRESS}/"):
                addresses.append(f"{urlsplit(address).path} on the mirrors")
                continue
            mirror = next((mirror for host, mirror in hosts.items() if host in address.lower()), None)
            addresses.append(f"the {mirror} index's own address" if mirror else address)
        return tuple(dict.fromkeys(addresses))
