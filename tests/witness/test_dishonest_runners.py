"""What a runner might do to look better, and how `verify` refuses or shows it.

The runner owns their program, so several tests change it while it runs.
"""

import shutil
import threading

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.gateway.record.forwarder import DirectForwarder
from ambit_replay.gateway.record.recorder import Recorder
from ambit_replay.gateway.upstream.account import upstream_from
from ambit_replay.gateway.upstream.faults import FaultError
from ambit_replay.gateway.upstream.provider import Provider
from ambit_replay.gateway.upstream.retry_policy import RetryPolicy
from ambit_replay.results.records import Records
from ambit_replay.runs.witness_client import WitnessClient
from ambit_replay.store.tapes import TapeWriter
from tests.models.callers import PRICES, write_caller
from tests.support.model_server import Fail, ModelServer, Say
from tests.support.results import Opened
from tests.support.witness import serving


def wipe(person):
    """Leave a home with nothing but its key."""
    for path in person.home.iterdir():
        if path.is_dir() and path.name != "keys":
            shutil.rmtree(path)


def delete_runs(result):
    (result / "result.sigstore.json").unlink()
    for name in ("runs", "verdicts", "witness"):
        shutil.rmtree(result / name)


def edit_tape(monkeypatch, edit):
    add = TapeWriter.add
    monkeypatch.setattr(TapeWriter, "add", lambda self, call: add(self, call.model_copy(update=edit(call))))


@pytest.mark.parametrize("part", ["request", "response"])
def test_an_edited_call_is_refused(run, url, reader, result, monkeypatch, part):
    edit_tape(monkeypatch, lambda call: {part: getattr(call, part).replace("content", "c0ntent")})
    run(url)
    assert "does not hold the calls that its witness passed on" in reader("verify", result, code=3).err


def test_an_answer_passed_off_as_the_gateways_refusal_is_refused(
    run, url, reader, result, caller, monkeypatch
):
    write_caller(caller, 'ask("Hi.", "/nowhere"); greet(ask("Hi."))')
    edit_tape(monkeypatch, lambda call: {"status": 200})
    run(url)
    assert "does not hold the calls" in reader("verify", result, code=3).err


def test_a_tape_that_the_witness_never_saw_is_refused(run, url, author, reader, result, server, monkeypatch):
    with ModelServer(lambda _: Say("hello")) as own:
        provider = Provider(upstream_from("openai", own.variables), RetryPolicy())
        forwarder = DirectForwarder({"openai": provider})
        forwarder.close = provider.connection.close
        monkeypatch.setattr("ambit_replay.witness.forwarder.WitnessForwarder", lambda *_: forwarder)
        run(url)
    assert not server.received
    assert "differs from what its witness saw" in reader("verify", result, code=3).err


def test_receipts_cannot_be_stripped_or_moved(run, url, author, reader, result, tmp_path):
    run(url)
    run(url, into=tmp_path / "other")
    ours, theirs = (Opened(path, author).records for path in (result, tmp_path / "other"))
    (receipt,), (foreign,) = ours.receipts.values(), theirs.receipts.values()

    ours.folder.path_in("witness", ours.closings[0].digest).unlink()
    assert "its closing of the plan is missing" in reader("verify", result, code=3).err
    ours.folder.path_in("witness", receipt.digest).unlink()
    assert "its receipt for caller on greeting is missing" in reader("verify", result, code=3).err
    ours.folder.add("witness", foreign)
    assert "a receipt for a run that this result does not have" in reader("verify", result, code=3).err

    shutil.rmtree(result / "witness")
    run(url)
    assert reader("verify", result, "--json").json["witnessed"] == 1


def test_a_failed_run_cannot_be_made_again_from_a_wiped_home(run, url, author, reader, result, server):
    server.script = [Say("goodbye"), Say("hello")]
    run(url, code=1)
    delete_runs(result)
    wipe(author)
    assert "already signed for attempt 1" in run(url, code=3).json["error"]
    assert len(server.received) == 1
    reader("verify", result, code=3)


def test_a_failure_that_was_never_declared_is_shown(run, url, author, reader, result, server, monkeypatch):
    def think_again(*_):
        raise MachineError("The runner did not like this one.")

    server.script = [Say("goodbye"), Say("hello")]
    with monkeypatch.context() as patch:
        patch.setattr(Records, "add_run", think_again)
        run(url, code=4)
    wipe(author)
    run(url)
    said = reader("verify", result).out
    assert "not a first try" in said
    assert "1 try was discarded, 1 after calling the model and with no fault that the witness saw" in said


@pytest.mark.parametrize("cause", ["outage", "gateway"])
def test_a_failure_passed_off_as_an_outage_is_shown(run, url, reader, result, server, monkeypatch, cause):
    end, faults = Recorder.end, [FaultError(cause, "Or so the runner says.")]

    def end_in_a_fault(self, *arguments):
        self.fault = faults.pop() if faults else None
        return end(self, *arguments)

    server.script = [Say("goodbye"), Say("hello")]
    monkeypatch.setattr(Recorder, "end", end_in_a_fault)
    assert run(url).json["runs"][0]["attempts"] == 2
    found = reader("verify", result, "--json").json
    assert found["witness"]["summary"]["unexplained"] == 1
    assert any("they may have been failures" in limit for limit in found["does_not_prove"])


def test_a_true_outage_is_not_held_against_the_runner(run, url, reader, result, server):
    server.script = lambda _: Fail(503) if len(server.received) > 1 and not receipts() else Say("hello")
    write_caller(result.with_name("caller"), 'ask("First."); greet(ask("Second."))')

    def receipts():
        return list((result / "witness").glob("*"))

    assert run(url).json["runs"][0]["attempts"] == 2
    summary = reader("verify", result, "--json").json["witness"]["summary"]
    assert (summary["discarded"], summary["unexplained"]) == (1, 0)


def test_a_run_cannot_be_declared_as_a_fault_and_kept_as_valid(run, url, reader, result, monkeypatch):
    ask = WitnessClient._ask
    monkeypatch.setattr(
        WitnessClient,
        "_ask",
        lambda self, action, body: ask(self, action, body.replace(b"completed", b"fault")),
    )
    run(url)
    assert "not the attempt that was declared" in reader("verify", result, code=3).err


def test_discarded_plans_are_shown_finished_or_not(run, url, author, reader, result, tmp_path, monkeypatch):
    def give_up(*_):
        raise MachineError("The runner gave up.")

    with monkeypatch.context() as patch:
        patch.setattr(Records, "add_run", give_up)
        run(url, into=tmp_path / "first", code=4)
    wipe(author)
    run(url)
    assert "answers witnessed by notary; the second of two plans" in reader("verify", result).out
    run(url, into=tmp_path / "third")
    run(url)
    assert "the second of three plans on these cases" in reader("verify", result).out
    others = Opened(result, author).records.closings[-1].predicate.other_plans
    assert [(each.attempts, each.closed) for each in others] == [(1, False), (1, True)]


def test_practice_on_an_earlier_version_of_a_case_is_shown(
    run, url, author, reader, bundle, result, tmp_path
):
    run(url, into=tmp_path / "practice")
    (tmp_path / "greeting/input/task.md").write_text("Greet, in other words.")
    author("seal", tmp_path / "greeting", "-o", bundle)
    run(url)
    assert "the second of two plans" in reader("verify", result).out


def test_a_false_lineage_that_would_hide_practice_is_refused(run, url, reader, result, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("runs.plan", "results.verify_cases"):
            patch.setattr(f"ambit_replay.{module}.lineage_of", lambda _: "sha256:" + "0" * 64)
        run(url)
    assert "false lineage" in reader("verify", result, code=3).err


def test_a_plan_registered_early_and_run_after_practice_is_not_the_first(
    run, url, author, reader, result, tmp_path, monkeypatch
):
    def put_off(*_):
        raise MachineError("The runner will come back to this one.")

    with monkeypatch.context() as patch:
        patch.setattr(WitnessClient, "start", put_off)
        run(url, code=4)
    run(url, into=tmp_path / "practice")
    wipe(author)
    run(url)
    said = reader("verify", result).out
    assert "not a first try" in said
    assert "the second of two plans" in said


def test_an_unpriced_model_earns_no_fault_once_an_answer_has_begun(
    run, author, notary, server, caller, result, tmp_path
):
    finish = threading.Event()

    def answer(request):
        if request.body.get("stream"):
            return Say("goodbye to you", after=2, wait=finish)
        finish.set()
        return Say("Done.")

    server.script = answer
    script = """
        body = json.dumps({"model": "small", "messages": [], "max_tokens": 50, "stream": True}).encode()
        stream = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        stream.readline()
        greet("hello" if "has no price" in ask("Again.", model="unpriced") else "")
        ask("Finish.")
        stream.read()
    """
    write_caller(caller, script)
    (prices := tmp_path / "prices.toml").write_text(PRICES)
    with serving(notary, server, prices=prices, max_cost=100) as url:
        run(url)
    (receipt,) = Opened(result, author).records.receipts.values()
    assert (receipt.predicate.called, receipt.predicate.fault) == (True, None)


def test_a_second_key_of_the_same_runner_hides_no_plan(run, url, person, notary, author, reader, tmp_path):
    alias = person("alias")
    with (notary.home / "trust.toml").open("a") as policy:
        policy.write(f'[[signer]]\nname = "author"\nkey = "{alias.identity.signer}"\nroles = ["runner"]\n')
    run(url, "--trust", author.key, by=alias, into=tmp_path / "first", code=5)
    run(url)
    assert "the second of two plans" in reader("verify", tmp_path / "result").out


def test_a_runner_who_is_their_own_witness_does_not_count(run, author, reader, result, server):
    with serving(author, server) as url:
        run(url)
    reader("trust", "add", author.key, "--role", "witness")
    found = reader("verify", result, "--json").json
    assert found["witnessed"] == 0
    assert "that the named model gave the taped responses" in found["does_not_prove"]
    assert "has another role in it, and does not count" in reader("verify", result).out
