"""`candidate new`, and real agents against a scripted model."""

import pytest

from ambit_replay.cases.candidate_folder import read_candidate_file
from tests.models.callers import replayed, run_live
from tests.models.semver_fix import record_fix
from tests.support.cases import GREETS
from tests.support.model_server import ModelServer, Say
from tests.support.programs import PROJECT


def started(person, folder, agent, model):
    person("candidate", "new", folder, "--agent", agent, "--model", model)
    return folder


def commands(tool, *lines):
    return [Say("I will run this.", [(tool, {"command": line})]) for line in lines]


def test_a_blank_candidate_runs_as_it_is(author, case, result, tmp_path):
    assert author("candidate", "new", tmp_path / "my agent", "--json").json["name"] == "my-agent"
    (run,) = author("run", case, "-c", tmp_path / "my agent", "-o", result, "--json", code=1).json["runs"]
    assert run["state"] == "valid_task_failure"
    assert "exit status 0" in author("show", result).out
    author("candidate", "new", tmp_path / "my agent", code=2)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--model", "m"), "needs --agent"),
        (("--agent", "mini-swe", "--model", "m"), "codex, mini-swe-agent"),
        (("--agent", "codex", "--model", "claude-x"), "cannot call the anthropic API"),
        (("--agent", "codex", "--model", 'a"b'), "is not a model's name"),
    ],
)
def test_a_bad_choice_writes_nothing(author, tmp_path, flags, complaint):
    assert complaint in author("candidate", "new", tmp_path / "agent", *flags, code=2).err
    assert not (tmp_path / "agent").exists()


@pytest.mark.parametrize(
    ("model", "api", "default"),
    [
        ("gpt-5", "openai", "openai/gpt-5"),
        ("Org/Model-7B", "openai", "openai/Org/Model-7B"),
        ("claude-x", "anthropic", "anthropic/claude-x"),
        ("anthropic/other", "anthropic", "anthropic/other"),
        ("openai/claude-x", "openai", "openai/claude-x"),
    ],
)
def test_the_models_name_picks_the_api(author, tmp_path, model, api, default):
    said = author(
        "candidate", "new", tmp_path / "mini", "--agent", "mini-swe-agent", "--model", model, "--json"
    )
    assert (said.json["models"], read_candidate_file(tmp_path / "mini").model.default) == ([api], default)


def test_our_own_agent_uses_its_tool_or_a_block_of_code(author, case, result):
    script = [
        Say(tools=[("bash", {"command": "cat README; exit 3"}), ("bash", {"wrong": "ls"})]),
        Say(f"```bash\n{GREETS}\n```"),
        Say("It is written."),
    ]
    with ModelServer(script) as server:
        run_live(author, server, case, PROJECT / "examples" / "candidates" / "tool-agent", result)
    results = [message["content"] for message in server.received[1].body["messages"][-2:]]
    assert results[0] == "Exit status 3.\nA workspace.\n"
    assert results[1].startswith("The arguments must be JSON")
    shown = author("show", result).out
    assert "    calls bash\n    | command: cat README; exit 3\n" in shown
    assert "+It is written." in shown
    assert replayed(author, result)["tape"] == "exact"


def test_codex_works_and_replays(author, case, result, tmp_path):
    codex = started(author, tmp_path / "codex", "codex", "gpt-5.2-codex")
    lock = (codex / "candidate.lock").read_bytes()
    script = [*commands("shell_command", "python --version; rg workspace; ls -la", GREETS), Say("Done.")]
    with ModelServer(script) as server:
        run_live(author, server, case, codex, result)
    assert (codex / "candidate.lock").read_bytes() == lock
    assert b"README:A workspace." in server.received[1].raw
    report = replayed(author, result)
    assert (report["tape"], report["endorses"]) == ("inexact", True)


@pytest.mark.long
def test_mini_swe_agent_fixes_a_real_bug_with_the_cases_tools_and_replays(author, result, tmp_path):
    mini = started(author, tmp_path / "mini", "mini-swe-agent", "scripted")
    lock = (mini / "candidate.lock").read_bytes()
    before, after, tests = record_fix(author, mini, tmp_path / "semver", result)
    assert (mini / "candidate.lock").read_bytes() == lock
    assert "TypeError" in before
    assert "True" in after
    # The agent's own Python is 3.12, and has no pytest.
    assert "Python 3.11" in tests
    assert " passed" in tests
    assert replayed(author, result)["endorses"]
