"""`run --model`: one candidate's folder, run with several models."""

import pytest

import ambit_replay
from tests.models.callers import replayed, run_live, write_caller
from tests.support.cases import GREETS, write_candidate
from tests.support.model_server import ModelServer, Say

ASKS_ITS_MODEL = 'greet(ask("What is the greeting?", model=os.environ["AMBIT_MODEL"].partition("/")[2]))'


def only_large_knows(request):
    return Say("hello" if request.body["model"] == "Org/large:8b" else "goodbye")


def test_each_model_makes_a_candidate_of_its_own_and_a_baseline_runs_once(author, case, result, tmp_path):
    caller, baseline = write_caller(tmp_path / "a", ASKS_ITS_MODEL), write_candidate(tmp_path / "b", GREETS)
    flags = ("-c", baseline, "--model", "openai/small", "--model", "openai/Org/large:8b")
    with ModelServer(only_large_knows) as server:
        said = run_live(author, server, case, caller, result, *flags, code=1)
        assert said.states == {
            "a@openai-small": "valid_task_failure",
            "a@openai-Org-large-8b": "valid_task_success",
            "b": "valid_task_success",
        }
        assert "never for" not in said.err
        # These two models give the same name, so only the digest tells the candidates apart.
        other = (*flags[:-1], "openai/Org/large-8b")
        assert "candidates" in run_live(author, server, case, caller, result, *other, code=2).err
    assert replayed(author, result)["outcome"] == "identical"


def test_the_default_model_gives_way_to_the_one_that_run_names(author, case, tmp_path, monkeypatch):
    script = f'[ "$AMBIT_MODEL ${{ANTHROPIC_API_KEY:+open}} ${{OPENAI_API_KEY:+open}}" = "%s" ] && {GREETS}'
    settings = '[model]\ndefault = "openai/small"\n[variables]\nAMBIT_MODEL = "openai/own"\n'
    by_default = write_candidate(tmp_path / "a", script % "openai/small  open", extra=settings)
    by_choice = write_candidate(tmp_path / "b", script % "anthropic/large open ", extra=settings)
    with ModelServer(lambda _: Say("Yes.")) as server:
        assert run_live(author, server, case, by_default, tmp_path / "1").states == {
            "a": "valid_task_success"
        }
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        options = author.options(live=True)
        report = ambit_replay.run(case, by_choice, tmp_path / "2", models="anthropic/large", options=options)
    assert [(run.candidate, run.state) for run in report.runs] == [
        ("b@anthropic-large", "valid_task_success")
    ]


def test_a_candidate_that_ignores_its_model_is_pointed_out(author, case, result, tmp_path):
    model = "m" * 128
    with ModelServer(lambda _: Say("hello")) as server:
        said = run_live(
            author, server, case, write_caller(tmp_path / "a"), result, "--model", f"openai/{model}"
        )
    assert f"asked for small, and never for {model}" in said.err


@pytest.mark.parametrize(
    ("settings", "model", "complaint"),
    [
        ("", "gpt-5", "is not API/NAME"),
        ("", "opnai/gpt-5", "is not API/NAME"),
        ("", "openai/", "is not API/NAME"),
        ('models = ["openai"]', "anthropic/large", "allows only the openai API"),
        ('[model]\napis = ["anthropic"]', "openai/small", "allows only the anthropic API"),
        ("[model]", None, "needs a model"),
        ('[model]\ndefault = "small"', None, "is not API/NAME"),
    ],
)
def test_a_bad_model_is_refused_before_a_plan_is_signed(author, case, result, settings, model, complaint):
    candidate = write_candidate(result.with_name("a"), GREETS, extra=settings)
    flags = ("--model", model) if model else ()
    assert complaint in author("run", case, "-c", candidate, "-o", result, *flags, code=2).err
    assert not result.exists()
