"""What a witness adds to a recorded call, and how promptly it passes a stream on.

The model is scripted, and the witness is a process of its own. Both are on loopback.
It fails if a call takes 5 ms longer than through the gateway alone, or if a stream is held back.
"""

import contextlib
import functools
import statistics
import sys
import threading

from ambit_replay.formats.digests import digest_of, new_salt
from ambit_replay.formats.document import Blob, now
from ambit_replay.formats.plan import Plan, PlannedCandidate, PlannedCase, Slot
from ambit_replay.formats.tape import ModelBudget
from ambit_replay.gateway.event_loop import EventLoop
from ambit_replay.gateway.routes import PORT
from ambit_replay.gateway.server import Gateway
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.runs.witness_client import WitnessClient
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.attestation import sign
from ambit_replay.witness.connection import WitnessConnection
from ambit_replay.witness.forwarder import WitnessForwarder
from benchmarks.gateway import ANSWER, APIS, CALLS, MOST_ADDED_MILLISECONDS, event_delay, milliseconds, prompt
from tests.gateway.bench import connect
from tests.support.model_server import ModelServer
from tests.support.people import Person
from tests.support.witness import witness_process


def start_attempt(url, runner, folder):
    """Register a plan of one run, which needs no real case, and return the ticket of its first attempt."""
    digest, connection = digest_of(b""), WitnessConnection(url)
    with contextlib.closing(EventLoop()) as loop:
        client = WitnessClient(connection, loop, runner.identity, ())
        candidate = PlannedCandidate(
            name="caller",
            digest=digest,
            package=Blob(digest=digest, size=0),
            models=APIS,
            capabilities=(),
            postures={},
        )
        plan = Plan(
            signed_at=now(),
            nonce=new_salt(),
            cases=(PlannedCase(case_id=digest, seal=digest),),
            candidates=(candidate,),
            repeats=1,
            retries=0,
            budget={},
            witness=client.signer,
        )
        records = Records(ResultFolder(folder), sign(plan, runner.identity), {})
        client.register(records)
        ticket = client.start(records.plan.digest, Slot(case_id=digest, candidate=digest, repeat=1), 1)
        loop.run(connection.close())
    return ticket


def added_time(server, alone, through, size):
    server.script = lambda _: ANSWER
    # In turn, so that both meet the same load.
    bodies = (prompt(size, seed) for seed in range(CALLS))
    pairs = [(milliseconds(alone, body), milliseconds(through, body)) for body in bodies]
    recorded, witnessed = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"{size // 1000:>4} kB request: recorded {recorded:.2f} ms, witnessed {witnessed:.2f} ms "
        f"({witnessed / recorded:.1f}x, {witnessed - recorded:+.2f} ms)"
    )
    return witnessed - recorded


def main(folder):
    runner, notary = Person(folder, "runner"), Person(folder, "notary")
    notary("trust", "add", runner.key, "--role", "runner")
    with (
        ModelServer(keep=False) as server,
        witness_process(notary, server) as url,
        Gateway(server.variables) as gateway,
    ):
        record = functools.partial(gateway.record, APIS, ModelBudget(), Blobs(folder), threading.Event())
        forwarder = functools.partial(WitnessForwarder, start_attempt(url, runner, folder))
        with (
            record() as plain,
            record(witness=forwarder) as witnessed,
            connect(plain.ports[PORT]) as alone,
            connect(witnessed.ports[PORT]) as through,
        ):
            added = max(added_time(server, alone, through, size) for size in (2_000, 100_000))
            before, after = event_delay(server, alone), event_delay(server, through)
            assert witnessed.finish("exited").interruption is None
    print(f"streamed event: recorded {before:.2f} ms, witnessed {after:.2f} ms ({after - before:+.2f} ms)")
    if added >= MOST_ADDED_MILLISECONDS:
        sys.exit(f"Missed: the witness added {added:.2f} ms.")
