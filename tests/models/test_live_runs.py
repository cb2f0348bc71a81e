"""What a provider's faults and the budgets come to: states, exit codes, retries and resuming."""

import functools

import pytest

from ambit_replay.gateway import server as core
from tests.models.callers import PRICES, replayed, run_live, write_caller
from tests.support.model_server import Fail, ModelServer, Raw, Say, stall


@pytest.fixture
def caller(tmp_path):
    return write_caller(tmp_path / "caller")


@pytest.fixture
def prices(tmp_path):
    (tmp_path / "prices.toml").write_text(PRICES)
    return tmp_path / "prices.toml"


def states(said):
    return [run["state"] for run in said.json["runs"]]


@pytest.mark.parametrize(
    ("flags", "variables", "complaint"),
    [
        ((), {}, "nothing is spent without --live"),
        (("--live", "--offline"), {}, "--offline forbids"),
        (("--live", "--max-cost", 1), {}, "without prices"),
        (("--live",), {"OPENAI_API_KEY": "two words"}, "OPENAI_API_KEY holds a space"),
    ],
)
def test_a_run_that_cannot_call_its_model_is_refused_before_it_is_planned(
    author, case, caller, result, flags, variables, complaint
):
    with ModelServer() as server:
        said = author("run", case, "-c", caller, "-o", result, *flags, code=2, **server.variables | variables)
    assert complaint in said.err
    assert server.connections == 0
    assert not list(result.glob("*"))


def test_a_passing_rate_limit_or_outage_costs_no_attempt(author, case, caller, result):
    with ModelServer([Fail(429), Say("hello"), Fail(500), Say("hello")]) as server:
        runs = run_live(author, server, case, caller, result, "--repeat", 2).json["runs"]
    assert [(run["state"], run["attempts"]) for run in runs] == [("valid_task_success", 1)] * 2


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Fail(429), "rate limit did not lift"),
        (Fail(500), "did not give a whole answer"),
        (Say("hello there", after=2, cut=True), "did not give a whole answer"),
        (Raw([b" " * 2**20] * 65), "did not give a whole answer"),
        (stall(2), "fell silent"),
    ],
    ids=["429", "500", "cut", "oversized", "stall"],
)
def test_a_lasting_fault_of_the_provider_is_retried_and_never_blamed_on_the_candidate(
    author, case, result, tmp_path, monkeypatch, reply, reason
):
    if reason == "fell silent":
        monkeypatch.setattr(core, "RetryPolicy", functools.partial(core.RetryPolicy, stall=0.3))
    caller = write_caller(tmp_path / "caller", 'greet("hello"); ask("Well?", stream=True)')
    with ModelServer(lambda request: reply) as server:
        (run,) = run_live(author, server, case, caller, result, code=4).json["runs"]
    assert (run["state"], run["attempts"]) == ("invalid_infrastructure", 2)
    assert reason in run["reason"]
    author("verify", result)


def test_the_retry_after_a_fault_is_what_counts_and_what_is_replayed(author, case, caller, result):
    with ModelServer([Fail(503, headers={"x-should-retry": "false"}), Say("hello")]) as server:
        (run,) = run_live(author, server, case, caller, result).json["runs"]
    assert (run["state"], run["attempts"]) == ("valid_task_success", 2)
    assert replayed(author, result)["endorses"]


def test_a_bad_key_stops_the_plan_and_a_good_one_resumes_it(author, case, caller, result):
    with ModelServer(lambda request: Say("hello")) as server:
        wrong = {"OPENAI_API_KEY": "sk-not-the-right-one-at-all"}
        said = run_live(author, server, case, caller, result, "--repeat", 3, code=4, **wrong)
        assert states(said) == ["invalid_infrastructure"] * 3
        assert "The candidate caller stopped early. The provider refused the operator's key." in said.err
        assert len(server.received) == 1
        said = run_live(author, server, case, caller, result, "--repeat", 3)
    assert states(said) == ["valid_task_success"] * 3
    assert replayed(author, result)["endorses"]


def test_a_candidate_that_cannot_be_served_costs_only_its_own_runs(
    author, case, caller, result, tmp_path, prices
):
    lost = write_caller(tmp_path / "a-lost", 'ask("Hi", "/responses", messages=None, max_tokens=None)')
    unpriced = write_caller(tmp_path / "a-unpriced", 'ask("Hi", model="large")')
    flags = ("-c", lost, "-c", unpriced, "--repeat", 2, "--prices", prices, "--max-cost", 9)
    with ModelServer(lambda got: Say("hello") if "chat" in got.path else Fail(404)) as server:
        said = run_live(author, server, case, caller, result, *flags, code=4)
    assert {(run["candidate"], run["state"]) for run in said.json["runs"]} == {
        ("a-lost", "invalid_infrastructure"),
        ("a-unpriced", "invalid_infrastructure"),
        ("caller", "valid_task_success"),
    }
    assert len(server.received) == 3
    assert float((result / ".spent").read_text()) == 2


def test_a_mistyped_model_is_found_before_the_plan_starts(author, case, caller, result):
    with ModelServer(lambda _: Fail(404, code="model_not_found")) as server:
        flags = ("--live", "--model", "openai/smal")
        said = author("run", case, "-c", caller, "-o", result, *flags, code=2, **server.variables)
    assert "Did you mean openai/small?" in said.err
    assert not list(result.glob("*"))


def test_time_spent_in_retries_is_not_the_candidates(author, case, caller, result):
    with ModelServer([Fail(529, headers={"Retry-After": "4"}), Say("hello")]) as server:
        said = run_live(author, server, case, caller, result, "--budget", "seconds=3")
    assert states(said) == ["valid_task_success"]


def test_the_maximum_cost_holds_over_a_resumed_plan(author, case, caller, result, prices):
    def run(limit, code):
        flags = ("--repeat", 4, "--prices", prices, "--max-cost", limit)
        said = run_live(author, server, case, caller, result, *flags, code=code)
        return states(said).count("valid_task_success"), len(server.received)

    with ModelServer(lambda request: Say("hello")) as server:
        assert run(2, code=4) == (2, 2)
        assert run(2, code=4) == (2, 2)
        assert run(3, code=4) == (3, 3)
        assert run(10, code=0) == (4, 4)


@pytest.mark.parametrize("budget", ["model_calls=2", "model_tokens=200", "model_cost=1.5"])
def test_spending_a_budget_ends_the_run_with_no_retry_and_replays(
    author, case, result, tmp_path, prices, budget
):
    caller = write_caller(tmp_path / "caller", 'greet("hello")\nwhile True: ask("Again?")')
    with ModelServer(lambda request: Say("Yes.")) as server:
        said = run_live(author, server, case, caller, result, "--budget", budget, "--prices", prices)
    (run,) = said.json["runs"]
    assert (run["state"], run["attempts"], len(server.received)) == ("valid_task_success", 1, 2)
    assert budget.partition("=")[0] in run["reason"]
    assert (run["model_use"]["calls"], run["model_use"]["cost"]) == (2, 2)
    assert replayed(author, result)["endorses"]


def test_a_refused_or_rejected_request_is_the_candidates_own_affair(author, case, result, tmp_path):
    script = """
        assert ask("Hi", "/files").startswith("404")
        assert "refused" in ask("Hi", tools=[{"type": "web_search"}])
        assert "refused" in ask("Hi", "/chat/completions", of_our_server=1)
        greet(ask("Too long"))
    """
    caller = write_caller(tmp_path / "caller", script)
    with ModelServer([Fail(400, "Too long.", "context_length_exceeded")]) as server:
        (run,) = run_live(author, server, case, caller, result, code=1).json["runs"]
    assert (run["state"], run["attempts"], len(server.received)) == ("valid_task_failure", 1, 1)
    assert "exited with" not in run["reason"]
    assert replayed(author, result)["outcome"] == "identical"


def test_the_operator_can_allow_a_field_of_their_own_server(author, case, result, tmp_path):
    caller = write_caller(tmp_path / "caller", 'greet(ask("Hi", of_our_server=1))')
    with ModelServer([Say("hello"), Say("hello")]) as server:
        run_live(author, server, case, caller, result, "--allow-field", "of_our_server")
        assert replayed(author, result, "--live", "--allow-field", "of_our_server", **server.variables)
    assert [request.body["of_our_server"] for request in server.received] == [1, 1]
    assert replayed(author, result)["tape"] == "exact"


def test_a_failure_in_which_no_call_was_answered_says_so(author, case, caller, result):
    with ModelServer([Fail(400, "Too long.", "context_length_exceeded"), Say("goodbye")]) as server:
        runs = run_live(author, server, case, caller, result, "--repeat", 2, code=1).json["runs"]
    assert ["no model call was answered" in run["reason"] for run in runs] == [True, False]
