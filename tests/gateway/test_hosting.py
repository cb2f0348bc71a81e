import subprocess
import sys
import tempfile
import threading
import tracemalloc
from dataclasses import replace

import pytest
from aiohttp import web

from ambit_replay.gateway.one_call import Question, ask, ask_again
from ambit_replay.gateway.routes import PORT
from ambit_replay.gateway.server import Gateway
from ambit_replay.store.tapes import check_tape
from tests.gateway.bench import APIS, begin, connect, request, say, wait_until
from tests.support.model_server import Fail, Say, stall


@pytest.mark.parametrize("api", APIS)
def test_a_question_from_the_host_is_taped_and_replays(bench, api):
    question = Question(api, "small", "You judge.", "Is it right?")
    bench.server.script = [Say("Yes.")]
    text, recording = ask(bench.gateway, question, bench.blobs)
    assert (text, recording.use.calls) == ("Yes.", 1)
    with Gateway({}) as offline:
        text, playback = ask_again(offline, question, recording.tape, bench.blobs)
        assert (text, playback.report.match) == ("Yes.", "exact")
        text, playback = ask_again(
            offline, replace(question, prompt="Is it wrong?"), recording.tape, bench.blobs
        )
        assert (text, playback.report.match) == (None, "diverged")


def test_a_question_that_the_provider_fails_has_no_answer(bench):
    bench.server.script = [Fail(401)]
    text, recording = ask(bench.gateway, Question("openai", "small", "", "?"), bench.blobs)
    assert (text, recording.interruption.cause) == (None, "bad_key")


def test_any_application_is_served_even_under_a_long_temporary_folder(tmp_path, monkeypatch):
    async def hello(_):
        return web.Response(text="Hello.")

    deep = tmp_path / ("d" * 120)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    application = web.Application()
    application.router.add_get("/", hello)
    threads = set(threading.enumerate())
    with Gateway({}) as gateway, gateway.serve(application) as path, connect(path) as connection:
        connection.request("GET", "/")
        assert connection.getresponse().read() == b"Hello."
        assert path.parent.stat().st_mode & 0o077 == 0
    assert not path.parent.exists()
    assert set(threading.enumerate()) <= threads


def test_a_session_left_unfinished_leaves_nothing(bench):
    with bench.record([stall()]) as session, begin(session, request()):
        wait_until(lambda: bench.server.received)
    assert not session.ports[PORT].exists()
    assert not list(bench.blobs.folder.iterdir())


def test_an_unused_gateway_loads_no_server_and_starts_no_thread():
    code = (
        "import sys, threading; from ambit_replay.gateway.server import Gateway\n"
        "with Gateway(): print('aiohttp' in sys.modules, threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False 1\n"


def test_memory_does_not_grow_with_the_tape(bench):
    def forgetful(_):
        bench.server.received.clear()
        return Say("Hi.")

    def talk(session):
        for number in range(60):
            say(session, f"{number} " + "x" * 200_000)
        return session.finish("exited")

    with bench.record(forgetful) as session:
        say(session)
    tracemalloc.start()
    try:
        with bench.record() as session:
            recording = talk(session)
        check_tape(recording, bench.blobs)
        with bench.replay(recording.tape) as session:
            assert talk(session).report.match == "exact"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < recording.tape.size / 2
