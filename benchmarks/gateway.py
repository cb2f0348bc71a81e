"""What the gateway adds to a call, how promptly it passes a stream on, and its memory as a tape grows.

The model is scripted, on loopback.
It fails if a call takes 5 ms longer, a stream is held back, or a tape 20 times as long takes half more heap.
"""

import contextlib
import http.client
import json
import random
import statistics
import sys
import threading
import time
import tracemalloc

from ambit_replay.formats.tape import ModelBudget
from ambit_replay.gateway.routes import PORT
from ambit_replay.gateway.server import Gateway
from ambit_replay.store.blobs import Blobs
from tests.gateway.bench import CHAT, connect, request
from tests.support.model_server import KEY, ModelServer, Raw, Say

APIS = ("openai",)
CALLS = 300
EVENTS = 200
MOST_ADDED_MILLISECONDS = 5
MOST_HEAP_GROWTH = 1.5
ANSWER = Say("word " * 200)


def prompt(size, seed=0):
    return json.dumps(request(random.Random(seed).randbytes(size // 2).hex())).encode()


def post(connection, body):
    connection.request("POST", CHAT, body, {"Authorization": f"Bearer {KEY}"})
    response = connection.getresponse()
    assert response.status == 200
    return response


def milliseconds(connection, body):
    began = time.perf_counter()
    post(connection, body).read()
    return (time.perf_counter() - began) * 1000


def directly(server):
    return contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://")))


def added_time(server, gateway, blobs, size):
    server.script = lambda _: ANSWER
    bodies = [prompt(size, seed) for seed in range(CALLS)]
    with (
        gateway.record(APIS, ModelBudget(), blobs, threading.Event()) as session,
        connect(session.ports[PORT]) as through,
        directly(server) as direct,
    ):
        # In turn, so that both meet the same load.
        pairs = [(milliseconds(direct, body), milliseconds(through, body)) for body in bodies]
        tape = session.finish("exited").tape
    with (
        gateway.replay(APIS, ModelBudget(), tape, blobs, threading.Event()) as session,
        connect(session.ports[PORT]) as through,
    ):
        replayed = statistics.median(milliseconds(through, body) for body in bodies)
    plain, recorded = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"{size // 1000:>4} kB request: direct {plain:.2f} ms, recorded {recorded:.2f} ms "
        f"({recorded / plain:.1f}x, {recorded - plain:+.2f} ms), replayed {replayed:.2f} ms"
    )
    return recorded - plain


def event_delay(server, connection):
    """The server sends each event only when the client has the one before, so buffering would hang."""
    heard, sent, delays = threading.Semaphore(0), [], []

    def events():
        for _ in range(EVENTS):
            sent.append(time.perf_counter())
            yield b'data: {"choices": [{"delta": {"content": "word "}}]}\n\n'
            assert heard.acquire(timeout=30)
        yield b"data: [DONE]\n\n"

    server.script = [Raw(events(), headers={"Content-Type": "text/event-stream"})]
    for line in post(connection, json.dumps(request(stream=True))):
        if b"word" in line:
            delays.append((time.perf_counter() - sent[-1]) * 1000)
            heard.release()
    assert len(delays) == EVENTS
    return statistics.median(delays)


def streaming(server, gateway, blobs):
    with (
        gateway.record(APIS, ModelBudget(), blobs, threading.Event()) as session,
        connect(session.ports[PORT]) as through,
        directly(server) as direct,
    ):
        plain, recorded = event_delay(server, direct), event_delay(server, through)
    print(f"streamed event: direct {plain:.2f} ms, recorded {recorded:.2f} ms ({recorded - plain:+.2f} ms)")


def memory(server, gateway, blobs, calls):
    def talk(session):
        with connect(session.ports[PORT]) as through:
            for seed in range(calls):
                milliseconds(through, prompt(200_000, seed))
        return session.finish("exited")

    server.script = lambda _: ANSWER
    tracemalloc.start()
    with gateway.record(APIS, ModelBudget(), blobs, threading.Event()) as session:
        tape = talk(session).tape
    recording = tracemalloc.get_traced_memory()[1]
    tracemalloc.reset_peak()
    with gateway.replay(APIS, ModelBudget(), tape, blobs, threading.Event()) as session:
        assert talk(session).report.match == "exact"
    replaying = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{tape.size / 1e6:>4.0f} MB tape: peak heap {recording / 1e6:.1f} MB recording, "
        f"{replaying / 1e6:.1f} MB replaying"
    )
    return max(recording, replaying)


def main(folder):
    with (
        ModelServer(keep=False) as server,
        Gateway(server.variables) as gateway,
    ):
        blobs = Blobs(folder)
        added = max(added_time(server, gateway, blobs, size) for size in (2_000, 100_000))
        streaming(server, gateway, blobs)
        short, long = (memory(server, gateway, blobs, calls) for calls in (50, 1000))
    if added >= MOST_ADDED_MILLISECONDS or long > MOST_HEAP_GROWTH * short:
        sys.exit(f"Missed: the gateway added {added:.2f} ms, and its heap grew {long / short:.1f} times.")
