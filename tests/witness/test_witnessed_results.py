"""Honest runs through a witness, and what their readers see."""

import shutil
import threading

import pytest

from tests.models.callers import replayed, unpacked, write_caller
from tests.support.cases import GREETS, write_candidate, write_case
from tests.support.model_server import ANSWERING_MODEL, KEY, Fail, Say, stall
from tests.support.results import Opened
from tests.support.witness import serving

AWKWARD = """
from concurrent.futures import ThreadPoolExecutor
ask("Nowhere.", "/nowhere"), ask("Filtered.", plugins=["web"]), ask("Rejected."), ask("Retried.")
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models").read()
assert "redacted" in ask("The key.")
assert "[DONE]" in ask("Streamed.", stream=True)
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda n: ask(f"Parallel {n}.", stream=n % 2 == 0), range(16)))
body = json.dumps({"model": "small", "stream": True, "messages": [{"role": "user", "content": "Endless."}]})
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode()).readline()
greet(ask("Last."))
"""


def test_a_trusted_witness_lifts_two_limits(run, url, author, notary, person, reader, result, server):
    assert run(url, OPENAI_BASE_URL="http://127.0.0.1:1/v1").states == {"caller": "valid_task_success"}
    assert server.received[0].headers["authorization"] == f"Bearer {KEY}"
    said = reader("verify", result).out
    assert "answers witnessed by notary; the only plan on these cases" in said
    assert "named model" not in said
    assert "showed every attempt" not in said
    (receipt,) = (each.predicate for each in Opened(result, author).records.receipts.values())
    assert (receipt.providers, receipt.use.answering_models) == ({"openai": "127.0.0.1"}, (ANSWERING_MODEL,))
    assert (receipt.use.input_tokens, receipt.use.output_tokens) == (100, 20)

    found = person("stranger")("verify", result, "--trust", author.key, "--trust", notary.key, "--json").json
    assert (found["witnessed"], found["trusted"]) == (0, True)
    assert "that the named model gave the taped responses" in found["does_not_prove"]


def test_every_kind_of_call_matches_its_receipt_and_replays(run, url, author, reader, result, caller, server):
    retried = threading.Event()

    def script(request):
        prompt = request.body["messages"][0]["content"]
        if prompt == "Retried." and not retried.is_set():
            retried.set()
            return Fail(503)
        return {"Rejected.": Fail(400), "The key.": Say(KEY), "Endless.": stall(2)}.get(prompt, Say("hello"))

    server.script = script
    write_caller(caller, AWKWARD)
    (ran,) = run(url).json["runs"]
    assert (ran["attempts"], ran["model_use"]["calls"], ran["model_use"]["refused"]) == (1, 22, 2)
    assert reader("verify", result, "--json").json["witnessed"] == 1
    assert replayed(author, result)["endorsed"] == 1


@pytest.mark.parametrize(
    ("budget", "reply"), [("seconds=1", stall(2)), ("model_tokens=5", Say("hello"))], ids=["time", "tokens"]
)
def test_a_run_that_is_stopped_in_a_call_is_still_witnessed(
    run, url, reader, result, caller, server, budget, reply
):
    server.script = lambda _: reply
    write_caller(caller, 'greet(ask("Go on.", stream=True))')
    assert run(url, "--budget", budget, code=1).json["runs"][0]["attempts"] == 1
    assert reader("verify", result, "--json").json["witnessed"] == 1


def test_a_stream_that_the_provider_cuts_is_a_fault_that_it_confirms(
    run, url, reader, result, caller, server
):
    server.script = [Say("one two three", after=2, cut=True), Say("hello")]
    write_caller(caller, 'ask("Go on.", stream=True); greet("hello")')
    assert run(url).json["runs"][0]["attempts"] == 2
    assert "1 try was discarded, before any model call or after a fault" in reader("verify", result).out


def test_receipts_travel_and_give_nothing_away(run, url, author, notary, reader, result, tmp_path):
    run(url)
    author("export", result, "--thin", "-o", tmp_path / "kit")
    author("publish", result, tmp_path / "published")
    reader("pull", tmp_path / "published", "-o", tmp_path / "pulled")
    assert reader("verify", tmp_path / "kit", "--json").json["witnessed"] == 1
    found = reader("verify", tmp_path / "pulled", "--json").json
    assert found["witnessed"] == 1
    assert any("withheld tapes" in limit for limit in found["does_not_prove"])
    kept = [unpacked(path) for path in (notary.home / "witness").iterdir()]
    kept += [each.predicate.to_bytes() for each in Opened(result, author).records.receipts.values()]
    assert not [data for data in kept if b"greeting" in data or b"hello" in data]
    reader("report", result, "-o", tmp_path / "report.md")
    assert "answers witnessed by notary" in (tmp_path / "report.md").read_text()


def test_a_policy_can_demand_a_witness(run, url, author, notary, reader, person, bundle, result, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("require_witness = true\n")
    run(url)
    reader("verify", result, "--trust", policy)
    assert "not one that you trust" in author("verify", result, "--trust", policy, code=3).err
    author("run", bundle, "-c", write_candidate(tmp_path / "good", GREETS), "-o", tmp_path / "plain")
    assert "asks for a witness" in reader("verify", tmp_path / "plain", "--trust", policy, code=3).err


def test_a_witnessed_plan_resumes_only_with_its_witness(run, url, author, bundle, caller, result, server):
    run(url)
    said = author("run", bundle, "-c", caller, "-o", result, "--live", code=2, **server.variables)
    assert "differs in its witness" in said.err


def test_a_claim_shows_its_witness(url, author, reader, result, tmp_path):
    tags = 'exposure = "public"\ntags = ["suite:greetings", "suite-size:1"]'
    case, good = write_case(tmp_path / "open", top=tags), write_candidate(tmp_path / "good", GREETS)
    author("run", case, "-c", good, "-o", result, "--witness", url)
    author("claim", result, "-o", tmp_path / "claim")
    said = reader("verify", tmp_path / "claim").out
    assert "signed for its runs, and reports the only plan" in said
    assert "attempts witnessed by notary" in said


def test_two_heads_of_a_forked_log_are_refused(run, notary, person, author, reader, server, tmp_path):
    first, second, third, later = (tmp_path / name for name in ("first", "second", "third", "later"))
    other_case = write_case(tmp_path / "other", files={"base/README": "Another.\n"})
    good, twin = write_candidate(tmp_path / "good", GREETS), person("twin")
    assert notary.key.exists()
    shutil.copytree(notary.home, twin.home)
    with serving(notary, server) as url, serving(twin, server) as twins_url:
        run(url, into=first)
        author("run", other_case, "-c", good, "-o", second, "--witness", twins_url)
        run(twins_url, into=third)
        author("run", other_case, "-c", good, "-o", later, "--witness", twins_url)
        assert "two different heads" in reader("witness", "check", first, second, code=3).err
        assert "is forked" in reader("report", first, second, code=3).err
        # These heads have no size in common, and the later closing should have named the earlier plan.
        assert "omits the plan" in reader("witness", "check", first, third, code=3).err
        reader("witness", "check", second, third, later, "--witness", twins_url)
        assert "has fewer" in reader("witness", "check", third, "--witness", url, code=3).err


EVERY_API = """
import json, os, urllib.request

def call(path, body=None, **headers):
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + path, data, headers)
    return urllib.request.urlopen(request).read().decode()

said, version = {"model": "small", "messages": [{"role": "user", "content": "Hi."}]}, "2023-06-01"
assert "hello" in call("/v1/messages", said | {"stream": True}, **{"anthropic-version": version})
assert "hello" in call("/v1beta/models/small:streamGenerateContent?alt=sse", {"contents": []})
assert "models/small" in call("/v1/models", **{"x-goog-api-key": "none"})
first = json.loads(call("/v1/responses", {"model": "small", "input": "Hi."}))
call("/v1/responses", {"model": "small", "input": "More.", "previous_response_id": first["id"]})
open("greeting.txt", "w").write("hello")
"""


def test_every_api_is_witnessed(run, url, author, reader, result, caller):
    write_candidate(caller, EVERY_API, language="python", extra='models = ["openai", "anthropic", "gemini"]')
    run(url)
    assert reader("verify", result, "--json").json["witnessed"] == 1
    (receipt,) = Opened(result, author).records.receipts.values()
    assert set(receipt.predicate.providers) == {"openai", "anthropic", "gemini"}
