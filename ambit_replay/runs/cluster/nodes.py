"""The driver's hold on a Ray cluster: one worker on each node that has processors."""

import contextlib
import io
import logging
import os
import secrets
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.document import Blob
from ambit_replay.options import Options
from ambit_replay.runs.cluster.worker import TRANSFER_BYTES, Introduction, Refusal, Terms, Worker
from ambit_replay.runs.models import require_live
from ambit_replay.runs.planning import Intent
from ambit_replay.runs.workers import for_each
from ambit_replay.store.archives import ChunkStream
from ambit_replay.store.blobs import Blobs
from ambit_replay.workbench import JobInterrupted, Workbench

_LOOK_SECONDS = 0.2
_CLOSING_SECONDS = 30


class NodeLostError(Exception):
    """A worker died, or could not do what it was asked."""


@dataclass(eq=False)
class Node:
    name: str
    capacity: int
    actor: Any
    bench: Workbench
    introduction: Introduction = field(init=False)
    lost: bool = False
    _has: set[Blob] = field(default_factory=set)

    def call(self, method: str, *arguments: object, **options: object) -> Any:
        import ray

        try:
            pending = getattr(self.actor, method).remote(*arguments, **options)
            while not ray.wait([pending], timeout=_LOOK_SECONDS)[0]:
                if self.bench.stop.is_set():
                    raise JobInterrupted
            answer = ray.get(pending)
        except ray.exceptions.RayActorError:
            raise NodeLostError(f"The worker on {self.name} was lost.") from None
        except ray.exceptions.RayError as error:
            raise NodeLostError(
                f"The worker on {self.name} failed: {str(error).strip().splitlines()[-1]}"
            ) from None
        if isinstance(answer, Refusal):
            raise NodeLostError(
                f"The worker on {self.name} cannot work: {answer.message} {answer.remedy}".strip()
            )
        return answer

    def supply(self, blobs: Sequence[Blob], source: Blobs) -> None:
        """Send, by digest, those that it lacks."""
        unsure = [blob for blob in blobs if blob not in self._has]
        for blob in self.call("lacks", unsure) if unsure else ():
            transfer = secrets.token_hex(8)
            stream = io.BufferedReader(ChunkStream(source.chunks(blob, "A part of a case or candidate")))
            while len(chunk := stream.read(TRANSFER_BYTES)) == TRANSFER_BYTES:
                self.call("receive", transfer, chunk, last=False)
            self.call("receive", transfer, chunk, last=True)
        self._has.update(unsure)

    def collect(self, blob: Blob, target: Blobs) -> None:
        if not target.is_intact(blob):
            chunks = (self.call("send", blob, offset) for offset in range(0, blob.size, TRANSFER_BYTES))
            if target.put_chunks(chunks) != blob:
                raise NodeLostError(f"The worker on {self.name} sent other bytes than its run names.")


@contextlib.contextmanager
def open_nodes(address: str, intent: Intent, bench: Workbench) -> Iterator[list[Node]]:
    """Workers that are ready to run. A node that cannot be one is named and left out."""
    for candidate in intent.candidates:
        require_live(candidate, bench)
    terms = _terms(intent.cases[0].seal.predicate.platform, bench.options)
    with _connected(address) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = []
        for found in ray.nodes():
            if found["Alive"] and (processors := int(found["Resources"].get("CPU", 0))):
                capacity = bench.options.jobs or processors
                # It reserves no processor, so that a busy cluster delays the runs and not their start.
                actor = ray.remote(Worker).options(
                    num_cpus=0,
                    max_concurrency=capacity + 1,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(found["NodeID"], soft=False),
                )
                name = f"{found['NodeManagerAddress']} (node {found['NodeID'][:8]})"
                nodes.append(Node(name, capacity, actor.remote(), bench))
        try:
            yield _introduced(nodes, terms, bench)
        finally:
            closing = [node.actor.close.remote() for node in nodes if not node.lost]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)


def _introduced(nodes: Sequence[Node], terms: Terms, bench: Workbench) -> list[Node]:
    def introduce(node: Node) -> None:
        try:
            node.introduction = node.call("open", terms)
        except NodeLostError as error:
            node.lost = True
            bench.say(str(error))

    for_each(nodes, introduce, bench, jobs=max(len(nodes), 1))
    ready = [node for node in nodes if not node.lost]
    if not ready:
        raise MachineError(
            "The Ray cluster has no node that can run cases.",
            "Run `ray start --address ADDRESS` on a machine where `ambit-replay doctor` passes.",
        )
    return ready


def _terms(platform: str, options: Options) -> Terms:
    if options.max_cost is not None:
        raise InputError(
            "--max-cost cannot be kept across Ray workers, since each pays with its own keys.",
            "Cap each run with --budget model_cost=AMOUNT.",
        )
    shared = Options(
        offline=options.offline,
        sandbox=options.sandbox,
        live=options.live,
        allowed_fields=options.allowed_fields,
    )
    return Terms(platform, shared, options.prices.read_bytes() if options.prices else None)


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray, which is not installed.", "Install ambit-replay[ray].") from None
    if ray.is_initialized():
        yield ray
        return
    # Ray replaces the handler that lets a terminated command end its work in order.
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise MachineError(
            f"No Ray cluster answers at {address}: {str(error).strip().splitlines()[0]}",
            "Start one with `ray start --head`, on a node that this command runs on or can reach.",
        ) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
    try:
        yield ray
    finally:
        ray.shutdown()
