"""Replaying a result whose runs called a model."""

import dataclasses
import json

import pytest
import zstandard

from ambit_replay.runs import candidate_runner
from tests.models.callers import replayed, run_live, unpacked, write_caller
from tests.support.cases import write_case
from tests.support.kills import late_kills
from tests.support.model_server import KEY, Fail, ModelServer, Say, stall


def tapes_in(result):
    return [path for path in result.rglob("*") if path.is_file() and b'"apis":[' in unpacked(path)]


def test_a_stranger_replays_a_kit_with_no_key_and_no_connection(author, person, result, tmp_path):
    case = write_case(tmp_path / "greeting", top='exposure = "public"')
    with ModelServer([Say("hello")]) as server:
        run_live(author, server, case, write_caller(tmp_path / "caller"), result)
        author("export", result, "--thin", "-o", tmp_path / "kit")
        report = replayed(person("stranger"), tmp_path / "kit", "--unknown-signer", **server.variables)
    assert (report["outcome"], report["tape"], report["endorses"]) == ("identical", "exact", True)
    assert server.connections == 1


def test_a_time_in_a_prompt_is_noise_and_never_called_exact(author, case, result, tmp_path):
    caller = write_caller(tmp_path / "caller", 'greet(ask(f"It is {time.time():.6f}."))')
    with ModelServer([Say("hello")]) as server:
        run_live(author, server, case, caller, result)
    report = replayed(author, result)
    assert (report["outcome"], report["tape"]) == ("identical", "inexact")


def test_another_task_is_inconclusive_with_a_diff_and_signs_no_failure(author, case, result, tmp_path):
    caller = write_caller(tmp_path / "caller", 'greet(ask(f"Say it {int.from_bytes(os.urandom(8))} times"))')
    with ModelServer([Say("hello")]) as server:
        run_live(author, server, case, caller, result)
    report = replayed(author, result, code=5)
    assert (report["outcome"], report["endorsed"]) == ("inconclusive", 0)
    assert report["runs"][0]["replayed"] == "pending_adjudication"
    assert "model call 1 is not the taped one" in report["first_difference"]
    assert "never produced: 'Say it" in report["first_difference"]


def test_a_live_replay_is_a_new_sample_that_endorses_nothing(author, case, result, tmp_path):
    with ModelServer([Say("hello"), Say("hello"), Say("goodbye")]) as server:
        run_live(author, server, case, write_caller(tmp_path / "caller"), result)
        same = replayed(author, result, "--live", **server.variables)
        other = replayed(author, result, "--live", code=1, **server.variables)
    assert (same["outcome"], same["tape"], same["endorses"]) == ("identical", "live", False)
    assert (other["outcome"], other["tape"]) == ("diverged", "live")


def test_a_timeout_ends_the_replay_at_the_same_call_and_is_attested(author, case, result, tmp_path):
    caller = write_caller(tmp_path / "caller", 'greet(ask("One")); ask("Two")')
    with ModelServer([Say("hello"), stall()]) as server:
        run_live(author, server, case, caller, result, "--budget", "seconds=3")
    (run,) = replayed(author, result)["runs"]
    assert (run["replayed"], run["attested_timeout"]) == ("valid_task_success", True)
    assert (run["endorsed"], run["same_verdict_on_recorded_files"]) == (True, True)


@pytest.mark.parametrize(
    ("budget", "call"),
    [
        ("model_tokens=150", 'ask("Two")'),
        ("model_tokens=150", 'ask("Two", stream=True)'),
        ("model_calls=1", 'ask("Two")'),
    ],
    ids=["an answer", "a stream", "a refusal"],
)
def test_a_run_over_its_budget_replays_alike_however_late_the_kill_lands(
    author, case, result, tmp_path, budget, call
):
    caller = write_caller(tmp_path / "caller", f'word = ask("One"); {call}; time.sleep(0.1); greet(word)')
    with ModelServer([Say("hello")] * 4) as server:
        run_live(author, server, case, caller, result, "--budget", budget, code=1)
        with late_kills():
            run_live(author, server, case, caller, tmp_path / "late", "--budget", budget, code=1)
            replayed_late = replayed(author, result)
    for report in (replayed_late, replayed(author, tmp_path / "late")):
        assert (report["outcome"], report["tape"]) == ("identical", "exact")


def test_a_replay_that_is_too_slow_to_reach_the_tapes_end_is_inconclusive(
    author, case, result, tmp_path, monkeypatch
):
    caller = write_caller(tmp_path / "caller", 'time.sleep(float(os.getenv("LAG", "0"))); greet(ask("One"))')
    with ModelServer([Say("hello")]) as server:
        run_live(author, server, case, caller, result)
    job_of = candidate_runner.candidate_job

    def on_a_slower_machine(case, stage, candidate, budget, *more):
        job = job_of(case, stage, candidate, budget.overridden({"seconds": 0.1}), *more)
        return dataclasses.replace(job, variables={**job.variables, "LAG": "600"})

    monkeypatch.setattr(candidate_runner, "candidate_job", on_a_slower_machine)
    report = replayed(author, result, code=5)
    assert (report["outcome"], report["verdicts"]) == ("inconclusive", "unchecked")
    assert "ran out of its budget of seconds" in report["first_difference"]
    assert report["runs"][0]["replayed"] == "pending_adjudication"


def test_a_changed_or_missing_tape_fails_verification(author, case, result, tmp_path):
    with ModelServer([Say("hello")]) as server:
        run_live(author, server, case, write_caller(tmp_path / "caller"), result)
    (tape,) = tapes_in(result)
    changed = zstandard.compress(unpacked(tape).replace(b"hello", b"howdy"))
    tape.unlink()
    assert "tape" in author("verify", result, code=3).err
    tape.write_bytes(changed)
    assert "tape" in author("verify", result, code=3).err
    assert "tape" in replayed(author, result, code=3)["error"]


def test_the_key_is_nowhere_even_when_the_provider_echoes_it(author, result, tmp_path, sandbox_name):
    script = """
        import glob
        for path in glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline"):
            try:
                print(open(path, "rb").read(), flush=True)
            except OSError:
                pass
        heard = ask("One") + ask("Two") + ask("Three", stream=True)
        print(heard, file=sys.stderr, flush=True)
        greet(heard)
        ask("Four")
    """
    echo = f"Your key is {KEY}."
    replies = [Fail(400, echo, "invalid_request_error"), Say(echo), Say(echo), Fail(401, echo)]
    case = write_case(tmp_path / "greeting", top='exposure = "public"')
    caller = write_caller(tmp_path / "caller", script)
    with ModelServer(replies) as server:
        said = [run_live(author, server, case, caller, result, "--sandbox", sandbox_name, code=4)]
    said.append(author("export", result, "--thin", "-o", tmp_path / "kit"))
    assert len(server.received) == 4
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    everything = b"".join(map(unpacked, files)) + json.dumps([(s.out, s.err) for s in said]).encode()
    assert b"Your key is [redacted]" in everything
    assert b"OPENAI_API_KEY=sk-ambit-replay" in everything
    assert not [start for start in range(len(KEY) - 7) if KEY[start : start + 8].encode() in everything]
