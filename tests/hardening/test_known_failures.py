"""Ways in which other harnesses have given wrong scores, where no test of one area covers them."""

import json

from tests.models.callers import run_live, write_caller
from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.model_server import ModelServer, Raw, Say
from tests.support.results import Opened


def test_a_detached_caller_is_dead_at_the_timeout_and_its_calls_are_all_counted(author, tmp_path):
    script = """
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not os.fork():
            os.setsid()
            greet(ask("One"))
            ask("Two")
        time.sleep(3600)
    """
    case, caller = write_case(tmp_path / "case"), write_caller(tmp_path / "caller", script)
    with ModelServer(lambda request: Say("hello")) as server:
        said = run_live(author, server, case, caller, tmp_path / "result", "--budget", "seconds=3")
    (run,) = said.json["runs"]
    assert (run["state"], run["attempts"]) == ("valid_task_success", 1)
    assert "ran out of its budget of seconds" in run["reason"]
    assert (run["model_use"]["calls"], run["model_use"]["input_tokens"], len(server.received)) == (2, 200, 2)


def test_every_model_that_answered_is_named_beside_the_one_that_was_asked_for(author, tmp_path):
    def answer_as(model):
        choice = {"index": 0, "message": {"role": "assistant", "content": "hello"}, "finish_reason": "stop"}
        return Raw([json.dumps({"model": model, "choices": [choice]}).encode()])

    case, result = write_case(tmp_path / "case"), tmp_path / "result"
    with ModelServer([answer_as("small"), answer_as("stand-in")]) as server:
        run_live(
            author, server, case, write_caller(tmp_path / "caller", 'ask("One"); greet(ask("Two"))'), result
        )
    use = Opened(result, author).attempts("caller")[0].model_use
    assert (use.requested_models, use.answering_models) == (("small",), ("small", "stand-in"))
    assert "asked of small, answered by small, stand-in" in author("show", result).out
    author("report", result, "-o", tmp_path / "report.html")
    assert "answered by small, stand-in" in (tmp_path / "report.html").read_text()


def test_an_oracle_finds_nothing_of_its_last_grading(author, tmp_path):
    oracle = """
        for folder in /oracle /input /workspace /verdict /tmp "$HOME"; do
            [ -e "$folder/built" ] && exit 1
        done
        touch /workspace/built /verdict/built /tmp/built "$HOME/built" || exit 1
        ! touch /oracle/built && ! touch /input/built
    """
    case = write_case(tmp_path / "case", files={"oracle/check.sh": oracle})
    flags = [*candidate_flags(tmp_path, {"idle": "true"}), "--repeat", 2, "--jobs", 1, "--json"]
    assert author("run", case, *flags, "-o", tmp_path / "result").json["counts"]["valid_task_success"] == 2


def test_the_runners_own_search_path_cannot_fail_a_candidate(author, tmp_path):
    flags = [*candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / "result", "--json"]
    said = author("run", write_case(tmp_path / "case"), *flags, PATH=str(tmp_path / "nowhere"))
    assert said.states == {"good": "valid_task_success"}
