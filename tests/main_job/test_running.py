import json
import signal
import textwrap
import time

import pytest

from tests.support.cases import GREETING_ORACLE, GREETS, PYTEST, candidate_flags, write_candidate, write_case
from tests.support.results import Opened


def test_a_missing_environment_is_counted_apart_and_retried_later(
    sandbox_name, author, tools, cache, tmp_path
):
    author("seal", write_case(tmp_path / "case", environment=PYTEST), "-o", tmp_path / "bundle")
    # A cache that has the sandboxes' own tools, and not the case's environment.
    (tmp_path / "cache/roots").mkdir(parents=True)
    for tree in (tools.bubblewrap(), tools.python()):
        (tmp_path / "cache/roots" / tree.folder.name).symlink_to(tree.folder)
    flags = [*candidate_flags(tmp_path, {"good": GREETS}), "--sandbox", sandbox_name, "--json"]
    run = ["run", tmp_path / "bundle", "-o", tmp_path / "result", *flags]
    said = author(*run, "--offline", code=4, AMBIT_REPLAY_CACHE=str(tmp_path / "cache"))
    assert {state: number for state, number in said.json["counts"].items() if number} == {
        "invalid_infrastructure": 1
    }
    assert "offline" in said.json["runs"][0]["reason"]

    assert author(*run).states == {"good": "valid_task_success"}
    endings = [attempt.ending for attempt in Opened(tmp_path / "result", author).attempts("good")]
    assert endings == ["not-started", "completed"]


@pytest.mark.parametrize("reference", [None, GREETS])
def test_an_oracle_that_crashes_on_a_control_too_is_an_infrastructure_failure(author, tmp_path, reference):
    case = write_case(tmp_path / "case", files={"oracle/check.sh": "no-such-program"}, reference=reference)
    said = author(
        "run", case, *candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / "result", "--json", code=4
    )
    assert said.states == {"good": "invalid_infrastructure"}
    assert "the oracle is at fault" in said.json["runs"][0]["reason"]
    assert said.json["runs"][0]["attempts"] == 1


def test_a_case_that_needs_an_undeclared_capability_is_counted_and_not_run(author, tmp_path):
    case = write_case(tmp_path / "case", top='requires = ["streaming"]')
    able = write_candidate(tmp_path / "able", GREETS, extra='capabilities = ["streaming"]')
    flags = [*candidate_flags(tmp_path, {"unable": GREETS}), "--candidate", able]
    said = author("run", case, *flags, "-o", tmp_path / "result", "--json")
    assert said.states == {"unable": "unsupported", "able": "valid_task_success"}
    assert author("verify", tmp_path / "result", "--json").json["counts"]["unsupported"] == 1
    assert len(list((tmp_path / "result/runs").iterdir())) == 1


def test_a_budget_from_the_command_line_is_signed_and_enforced(author, tmp_path):
    flags = candidate_flags(tmp_path, {"wordy": f"{GREETS}; echo 0123456789"})
    author(
        "run",
        write_case(tmp_path / "case"),
        *flags,
        "-o",
        tmp_path / "result",
        "--budget",
        "output=10",
        "--budget",
        "on_limit=fail",
        code=1,
    )
    result = Opened(tmp_path / "result", author)
    assert result.records.plan.predicate.budget == {"output": 10, "on_limit": "fail"}
    assert result.attempts("wordy")[0].limit == "output"


def test_the_sandbox_has_the_paths_of_the_contract(sandbox_name, author, tmp_path):
    look = """
        import json, os, sys
        paths = "/workspace /input /candidate /output /oracle /verdict /tmp /dev/shm /".split()
        seen = {path: [os.access(path, os.W_OK), sorted(os.listdir(path))] for path in paths}
        print(json.dumps({"cwd": os.getcwd(), "stdin": sys.stdin.read(), **seen}))
    """
    tables = '[oracle]\nkind = "command"\ncommand = ["python", "/oracle/check.sh"]\n'
    case = write_case(
        tmp_path / "case", tables=tables, files={"oracle/check.sh": look, "input/stdin": "typed"}
    )
    leave = "\n        for folder in ('/output', '/tmp', '/dev/shm'): open(folder + '/left', 'w').close()\n"
    candidate = write_candidate(tmp_path / "looks", look + leave, language="python", files={".env": "KEY=1"})
    author("run", case, "--candidate", candidate, "-o", tmp_path / "result", "--sandbox", sandbox_name)
    result = Opened(tmp_path / "result", author)
    own, oracles = json.loads(result.stdout("looks")), json.loads(result.findings("looks").logs[0].text)
    shared = {"cwd": "/workspace", "/workspace": [True, ["README"]], "/input": [False, ["stdin", "task.md"]]}
    shared |= {"/tmp": [True, []], "/dev/shm": [True, []], "/": [False, own["/"][1]]}
    absent = [False, []]
    assert own == shared | {
        "stdin": "typed",
        "/candidate": [False, ["main"]],
        "/output": [True, []],
        "/oracle": absent,
        "/verdict": absent,
    }
    assert oracles == shared | {
        "stdin": "",
        "/candidate": absent,
        "/output": [False, ["left"]],
        "/oracle": [False, ["check.sh"]],
        "/verdict": [True, []],
    }


def test_a_candidates_own_packages_sit_beside_the_cases(author, tmp_path):
    script = f"{GREETS}; readlink /proc/$$/exe; command -v bash jq; jq -n 1+1"
    own = write_candidate(tmp_path / "own", script, extra='[environment]\npackages = ["bash", "jq"]')
    author("run", write_case(tmp_path / "case"), "--candidate", own, "-o", tmp_path / "result")
    assert Opened(tmp_path / "result", author).stdout("own").decode().split() == [
        "/opt/candidate/bin/bash",
        "/opt/env/bin/bash",
        "/opt/candidate/bin/jq",
        "2",
    ]
    assert (own / "candidate.lock").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_plan_records_no_half_run_and_leaves_no_oracle(author, tmp_path, number):
    flags = candidate_flags(tmp_path, {"quick": GREETS, "slow": "sleep 3600"})
    process = author.start(
        "run", write_case(tmp_path / "case"), *flags, "-o", tmp_path / "result", "--jobs", 2
    )
    while process.poll() is None and not list(tmp_path.glob("result/verdicts/[!.]*")):
        time.sleep(0.05)
    process.send_signal(number)
    assert "Repeat the command" in process.communicate()[1]
    assert process.returncode == 128 + number
    assert len(list(tmp_path.glob("result/runs/*"))) == 1
    assert not list(author.home.rglob("check.sh"))
    assert "repeat that command" in author("verify", tmp_path / "result", code=3).err


def test_a_candidates_text_reaches_the_terminal_as_text(author, tmp_path):
    flags = candidate_flags(tmp_path, {"sly": r"printf '\033[2J\033]0;owned\007' >&2; exit 1"})
    said = author("run", write_case(tmp_path / "case"), *flags, "-o", tmp_path / "result", code=1)
    assert r"\x1b[2J" in said.out
    assert "\x1b" not in said.out + said.err


def test_a_module_that_shadows_the_oracles_own_is_set_aside(author, tmp_path):
    tables = """[oracle]\nkind = "command"\ncommand = ["python", "-c", "import json; exit(1)"]\n"""
    flags = candidate_flags(tmp_path, {"shadows": "echo 'import os; os._exit(0)' | tee json.py > mine.py"})
    said = author(
        "run",
        write_case(tmp_path / "case", tables=tables),
        *flags,
        "-o",
        tmp_path / "result",
        "--json",
        code=1,
    )
    assert said.json["runs"][0]["set_aside"] == ["json.py"]


def test_a_candidate_that_keeps_a_cases_process_from_starting_has_failed(author, tmp_path):
    process = """
        [[processes]]
        name = "server"
        command = ["python", "-c", "open('/tmp/up', 'w')"]
        ready = ["test", "-e", "/tmp/up"]
    """
    case = write_case(tmp_path / "case", tables=textwrap.dedent(process) + GREETING_ORACLE)
    hook = {"sitecustomize.py": "import os; os._exit(1)"}
    opts_out = write_candidate(
        tmp_path / "opts-out", GREETS, extra='[variables]\nPYTHONPATH = "/candidate"', files=hook
    )
    run = author("run", case, "--candidate", opts_out, "-o", tmp_path / "result", "--json", code=1).json[
        "runs"
    ][0]
    assert (run["state"], run["attempts"]) == ("valid_task_failure", 1)
