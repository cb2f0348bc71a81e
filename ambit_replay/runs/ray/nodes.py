"""Connects to a Ray cluster, and starts one worker on each node that has processors."""

import contextlib
import io
import logging
import secrets
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.document import Blob
from ambit_replay.options import Options
from ambit_replay.runs.candidate_runner import require_live
from ambit_replay.runs.plan import PlanRequest
from ambit_replay.runs.ray.worker import (
    TRANSFER_BYTES,
    Worker,
    WorkerError,
    WorkerInfo,
    WorkerSettings,
    own_version,
)
from ambit_replay.runs.thread_pool import for_each
from ambit_replay.runtime import JobInterrupted, Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import ChunkStream

LOOK_SECONDS = 0.2
_CLOSING_SECONDS = 30


class NodeLostError(Exception):
    """A worker died, or could not do what it was asked."""


@dataclass(eq=False)
class Node:
    """The driver's handle on one worker."""

    name: str
    capacity: int
    actor: Any
    runtime: Runtime
    introduction: WorkerInfo = field(init=False)
    lost: bool = False
    _supplying: threading.Lock = field(default_factory=threading.Lock)

    def call(self, method: str, *arguments: object, **options: object) -> Any:
        import ray

        try:
            pending = getattr(self.actor, method).remote(*arguments, **options)
            while not ray.wait([pending], timeout=LOOK_SECONDS)[0]:
                if self.runtime.stop.is_set():
                    raise JobInterrupted
            answer = ray.get(pending)
        except ray.exceptions.RayError as error:
            # Ray cannot tell whether a call that met a dead or unreachable actor was carried out.
            fate = "was lost" if isinstance(error, ray.exceptions.RayActorError) else "failed"
            raise NodeLostError(f"The worker on {self.name} {fate}: {_last_line(error)}.") from None
        if isinstance(answer, WorkerError):
            raise NodeLostError(
                f"The worker on {self.name} cannot work: {answer.message} {answer.remedy}".strip()
            )
        return answer

    def supply(self, sources: Mapping[Blob, Blobs]) -> None:
        """Send a worker the blobs that it lacks.

        Asking also finds a worker that died while idle, before it costs a retry.
        """
        # Runs of one case start together, and each would send the same base.
        with self._supplying:
            for blob in self.call("lacks", list(sources)):
                transfer, chunks = secrets.token_hex(8), sources[blob].chunks(blob, "A part of a task")
                stream = io.BufferedReader(ChunkStream(chunks))
                while len(chunk := stream.read(TRANSFER_BYTES)) == TRANSFER_BYTES:
                    self.call("receive", transfer, chunk, last=False)
                self.call("receive", transfer, chunk, last=True)

    def collect(self, blob: Blob, target: Blobs) -> None:
        if not target.is_intact(blob):
            chunks = (self.call("send", blob, offset) for offset in range(0, blob.size, TRANSFER_BYTES))
            if target.put_chunks(chunks) != blob:
                raise NodeLostError(f"The worker on {self.name} sent other bytes than its run names.")


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip(" .")


@contextlib.contextmanager
def open_nodes(address: str, plan_request: PlanRequest, runtime: Runtime) -> Iterator[list[Node]]:
    """Workers that are ready to run. A node that cannot be one is named and left out."""
    for candidate in () if plan_request.witness else plan_request.candidates:
        require_live(candidate, runtime)
    settings = _worker_settings(plan_request, runtime.options)
    with _connected(address) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = []
        for found in ray.nodes():
            if found["Alive"] and (processors := int(found["Resources"].get("CPU", 0))):
                capacity = runtime.options.jobs or processors
                # It reserves no processor, or it would wait for ever on a cluster that is full.
                actor = ray.remote(Worker).options(
                    num_cpus=0,
                    max_concurrency=capacity + 1,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(found["NodeID"], soft=False),
                )
                name = f"{found['NodeManagerAddress']} (node {found['NodeID'][:8]})"
                nodes.append(Node(name, capacity, actor.remote(), runtime))
        try:
            yield _introduced(nodes, settings, runtime)
        finally:
            # One that was given up for lost may be alive, and holds the tasks until it is closed.
            if closing := [node.actor.close.remote() for node in nodes]:
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)


def _introduced(nodes: Sequence[Node], settings: WorkerSettings, runtime: Runtime) -> list[Node]:
    def introduce(node: Node) -> None:
        try:
            node.introduction = node.call("open", settings)
        except NodeLostError as error:
            node.lost = True
            runtime.say(str(error))

    for_each(nodes, introduce, runtime, jobs=max(len(nodes), 1))
    ready = [node for node in nodes if not node.lost]
    if not ready:
        raise MachineError(
            "The Ray cluster has no node that can run cases.",
            "Run `ray start --address ADDRESS` on a machine where `ambit-replay doctor` passes.",
        )
    return ready


def _worker_settings(plan_request: PlanRequest, options: Options) -> WorkerSettings:
    if options.max_cost is not None:
        raise InputError(
            "--max-cost cannot be enforced across Ray workers, since each pays with its own keys.",
            "Cap each run with --budget model_cost=AMOUNT.",
        )
    shared = Options(
        offline=options.offline,
        sandbox=options.sandbox,
        live=options.live,
        allowed_fields=options.allowed_fields,
    )
    budgets = {case.require_task().definition.budget for case in plan_request.cases.values()}
    return WorkerSettings(
        version=own_version(),
        platform=next(iter(plan_request.cases.values())).seal.predicate.platform,
        options=shared,
        prices=options.prices.read_bytes() if options.prices else None,
        models=tuple({api for candidate in plan_request.candidates for api in candidate.definition.models}),
        model_budgets=tuple(budget.overridden(plan_request.budget).for_models for budget in budgets),
        witnessed=plan_request.witness is not None,
    )


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    if address == "local":
        # To Ray that word means: start a cluster here, which listens on the network.
        raise InputError(
            "--ray needs the address of a cluster that is running.", "To run on this machine, leave it out."
        )
    try:
        import ray
    except ImportError:
        raise InputError(
            "--ray needs Ray, which is not installed.", "Install the package `ray` beside ambit-replay."
        ) from None
    if ray.is_initialized():
        yield ray
        return
    # Ray replaces the handler that lets a terminated command end its work in order.
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise MachineError(
            f"The Ray cluster at {address} cannot be used: {' '.join(str(error).split())}",
            "Run this command on one of its nodes, with its token. `ray start --head` starts a cluster.",
        ) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
    # Ray prints the death of a node on standard output, whatever it is told, and that would spoil --json.
    with contextlib.redirect_stdout(sys.stderr):
        try:
            yield ray
        finally:
            ray.shutdown()
