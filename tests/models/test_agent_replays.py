"""Real agent programs replay through the things that make two runs differ. The model is scripted."""

import re

import pytest

from ambit_replay.cases.candidate_folder import CandidateLock
from ambit_replay.distribution.licences import KNOWN_FETCH_ONLY
from ambit_replay.store.config_files import read_lock
from tests.models.callers import replayed, run_live
from tests.support.cases import GREETS, write_case
from tests.support.model_server import ModelServer, Say

# An answer that reports this many tokens makes an agent compact its history.
FULL_CONTEXT = (990_000, 20)
SUMMARY = "So far I have only looked around."


def uses(tool, usage=(100, 20), **arguments):
    return Say("I will do this.", [(tool, arguments)], usage)


def scripted(steps, asides):
    """A model that takes `steps` in turn. A step may be a function of the request's text.

    A request for which a test in `asides` holds is no step, and gets that test's answer.
    """
    remaining = list(steps)

    def reply(request):
        if request.is_health_check:
            return Say("Fine.")
        for is_aside, answer in asides.items():
            if is_aside(request.body):
                return answer
        step = remaining.pop(0) if remaining else Say("Done.")
        return step(request.raw.decode()) if callable(step) else step

    return reply


def record(author, agent, model, script, case, result):
    """Run a recipe as `candidate new` writes it. It must succeed. Gives the text of each request."""
    folder = result.with_name(agent)
    author("candidate", "new", folder, "--agent", agent)
    lock = (folder / "candidate.lock").read_bytes()
    with ModelServer(script) as server:
        run_live(author, server, case, folder, result, "--model", model)
    assert (folder / "candidate.lock").read_bytes() == lock
    return [request.raw.decode() for request in server.received]


def assert_endorsed(author, result, sandbox_name):
    report = replayed(author, result, "--sandbox", sandbox_name)
    assert (report["endorsed"], report["runs"][0]["same_files"]) == (1, True)


def test_the_lock_of_claude_code_names_a_package_that_kits_leave_out(author, tmp_path):
    author("candidate", "new", tmp_path / "agent", "--agent", "claude-code")
    lock = read_lock(tmp_path / "agent" / "candidate.lock", CandidateLock).environment
    assert [package.name for package in lock.downloads_named(KNOWN_FETCH_ONLY)] == ["claude-agent-sdk"]
    assert not lock.archives()


@pytest.mark.long
def test_claude_code_replays_large_output_a_background_command_a_subagent_and_compaction(
    author, case, result, sandbox_name
):
    def path_in(text, folder):
        return re.findall(rf"/[\w./-]+/{folder}/\w+\.\w+", text)[0]

    steps = [
        uses("Bash", command="seq 100000"),
        # The agent saved that output, and the background command's, under random names.
        lambda text: uses("Bash", command=f"tail -n 1 {path_in(text, 'tool-results')} | sed 's/^/last=/'"),
        uses("Bash", command="sleep 1; echo answer=$((6 * 7)); touch /tmp/done", run_in_background=True),
        uses("Bash", command="until [ -e /tmp/done ]; do sleep 0.2; done; sleep 1"),
        lambda text: uses("Read", file_path=path_in(text, "tasks")),
        uses("Agent", description="Look", prompt="Describe the workspace.", run_in_background=False),
        uses("Bash", FULL_CONTEXT, command="ls -la; date"),
        uses("Bash", command=GREETS),
    ]
    asides = {
        lambda body: "Describe the workspace." in str(body["messages"][0]): Say("It holds one README."),
        lambda body: "a <summary> block" in str(body["messages"][-1]): Say(f"<summary>{SUMMARY}</summary>"),
    }
    heard = record(
        author, "claude-code", "anthropic/claude-sonnet-4-6", scripted(steps, asides), case, result
    )
    for text in ("<persisted-output>", "last=100000", "answer=42", "It holds one README."):
        assert any(text in request for request in heard), text
    assert SUMMARY in heard[-1]
    assert_endorsed(author, result, sandbox_name)


@pytest.mark.long
def test_codex_replays_large_output_a_background_command_and_compaction(author, case, result, sandbox_name):
    def process_in(text):
        return re.findall(r"started (\d+)", text)[-1]

    steps = [
        uses("shell_command", command="date +%s.%N; seq 100000"),
        uses("shell_command", command="(echo answer=$((6 * 7)); sleep 600) >/tmp/log 2>&1 & echo started $!"),
        lambda text: uses("shell_command", command=f"sleep 1; cat /tmp/log; kill {process_in(text)}"),
        uses("shell_command", FULL_CONTEXT, command="ls -la; date"),
        uses("shell_command", command=GREETS),
    ]
    asides = {lambda body: not body.get("tools"): Say(SUMMARY)}
    heard = record(author, "codex", "openai/gpt-5.2-codex", scripted(steps, asides), case, result)
    for text in ("truncated", "answer=42"):
        assert any(text in request for request in heard), text
    assert SUMMARY in heard[-1]
    assert_endorsed(author, result, sandbox_name)


@pytest.mark.long
def test_codex_replays_a_terminal_that_it_numbers_at_random(author, case, result):
    def types(text):
        terminal = int(re.findall(r"session ID (\d+)", text)[-1])
        return uses("write_stdin", session_id=terminal, chars="hello\n", yield_time_ms=20_000)

    steps = [
        uses("exec_command", cmd='read word; echo "$word" >greeting.txt', tty=True, yield_time_ms=1000),
        types,
    ]
    codex = result.with_name("codex")
    author("candidate", "new", codex, "--agent", "codex", "--model", "gpt-5.2-codex")
    settings = (codex / "run.sh").read_text()
    (codex / "run.sh").write_text(settings.replace("unified_exec = false", "unified_exec = true"))
    with ModelServer(scripted(steps, {})) as server:
        run_live(author, server, case, codex, result)
    assert_endorsed(author, result, "auto")


@pytest.mark.long
@pytest.mark.parametrize("model", ["openai/gpt-5", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro"])
def test_aider_replays_added_files_and_a_lint_error_and_leaves_only_its_edits(author, result, model):
    def edit(path, old, new):
        return f"{path}\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```\n"

    modules = {f"base/{name}.py": f"def {name}():\n    return 1\n" for name in ("one", "two", "three")}
    leaves_nothing_else = 'test "$(ls -A | xargs)" = "README greeting.txt one.py three.py two.py"'
    check = f'{leaves_nothing_else} && grep -q hello greeting.txt && grep -q "return 2" two.py'
    case = write_case(result.with_name("greeting"), files={**modules, "oracle/check.sh": check})
    steps = [
        Say("Please add one.py, two.py and three.py."),
        Say(edit("greeting.txt", "", "hello\n") + edit("two.py", "    return 1\n", "    return unknown\n")),
        Say(edit("two.py", "    return unknown\n", "    return 2\n")),
    ]
    heard = record(author, "aider", model, scripted(steps, {}), case, result)
    assert "undefined name 'unknown'" in heard[-1]
    assert_endorsed(author, result, "auto")


@pytest.mark.long
@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro"])
def test_mini_swe_agent_replays_through_the_other_apis(author, case, result, model):
    commands = ("date; ls -la", GREETS, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    steps = [uses("bash", command=command) for command in commands]
    record(author, "mini-swe-agent", model, scripted(steps, {}), case, result)
    assert_endorsed(author, result, "auto")
