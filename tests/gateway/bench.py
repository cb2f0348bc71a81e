"""A gateway, a scripted model and a store, with the few moves that most tests make."""

import contextlib
import http.client
import json
import select
import socket
import threading
import time

import zstandard

from ambit_replay.formats.tape import ModelBudget, Tape
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.routes import PORT
from ambit_replay.gateway.server import Gateway
from ambit_replay.gateway.upstream.retry_policy import RetryPolicy
from ambit_replay.store.tapes import read_calls

APIS = ("openai", "anthropic", "gemini")
CHAT, RESPONSES, MESSAGES = TARGETS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
GEMINI = "/v1beta/models/small:generateContent"
QUICK = {
    "first_retry": 1 / 256,
    "rate_limit_patience": 7 / 256,
    "outage_patience": 3 / 256,
}
# A scripted answer of 100 and 20 tokens costs 0.2.
PRICES = Prices.model_validate({"models": {"small": {"input": 1000, "output": 5000}}})


def request(text="Hello.", target=CHAT, **more):
    said = {"input": text} if target == RESPONSES else {"messages": [{"role": "user", "content": text}]}
    return {"model": "small", **said, **more}


def say(session, text="Hello.", target=CHAT, **more):
    return session.post(target, request(text, target, **more), timeout=30)


def connect(path):
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(30)
    connection.sock.connect(str(path))
    return contextlib.closing(connection)


@contextlib.contextmanager
def begin(session, body, target=CHAT, method="POST", headers=None):
    """Send a request, and leave its response to the caller."""
    with connect(session.ports[PORT]) as connection:
        connection.request(
            method, target, body if isinstance(body, bytes) else json.dumps(body), headers or {}
        )
        yield connection


def is_silent(*connections, seconds=0.1):
    return not select.select([connection.sock for connection in connections], [], [], seconds)[0]


def wait_until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Bench:
    def __init__(self, server, blobs, stack):
        self.server, self.blobs, self._stack = server, blobs, stack
        self.open()

    def open(self, variables=None, retries=None, max_cost=None, spent=0, spending_file=None, **options):
        variables = self.server.variables | (variables or {})
        policy, cost_limit = RetryPolicy(**QUICK | (retries or {})), CostLimit(max_cost, spent, spending_file)
        gateway = Gateway(variables, retry_policy=policy, cost_limit=cost_limit, **options)
        self.gateway = self._stack.enter_context(gateway)

    def record(self, script=None, apis=APIS, kills=False, caller="The agent", **budget):
        if script is not None:
            self.server.script = script
        self.stop = threading.Event()
        return self.gateway.record(
            apis, ModelBudget(**budget), self.blobs, self.stop, kills=kills, caller=caller
        )

    def replay(self, tape, apis=APIS, kills=False, **budget):
        self.stop = threading.Event()
        gateway = self._stack.enter_context(Gateway({}))
        return gateway.replay(apis, ModelBudget(**budget), tape, self.blobs, self.stop, kills=kills)

    def calls(self, recording):
        return list(read_calls(recording.tape, self.blobs))

    def packed(self, data):
        return Tape(blob=self.blobs.put(zstandard.compress(data)), size=len(data))

    def unpacked(self, recording):
        packed = self.blobs.path(recording.tape.blob.digest).read_bytes()
        return zstandard.ZstdDecompressor().decompress(packed, recording.tape.size)
