"""A runner who slips the model a hint is found out, and an honest run beside it is still endorsed."""

import dataclasses

import pytest

from ambit_replay.runs import candidate_runner
from tests.models import awkward_runs
from tests.models.callers import replayed, run_live, write_caller
from tests.support.cases import write_case
from tests.support.model_server import ModelServer, Say

# While the run is recorded, it changes one text, as a runner with a modified gateway could.
AGENT = r"""
import random
texts = {
    "system": f"You are an agent. Today is {time.strftime('%Y-%m-%d')}.",
    "task": "Greet.\nBe brief.",
    "tool": "Runs a command.",
    "answer": "ls",
    "output": f"README\nbalance 1599999999\nrandom seed: {random.randrange(10**9)}\n2 passed in 0.12s",
    "long": f"{'x' * 5000}\n9000 characters elided\nthe end",
    "notice": "Go on.",
}
if os.getenv("PLANT"):
    texts[WHERE] = texts[WHERE].replace(OLD, NEW, 1)
talk = [{"role": "system", "content": texts["system"]}, {"role": "user", "content": texts["task"]}]
tools = [{"type": "function", "function": {"name": "bash", "description": texts["tool"]}}]
ask("", messages=talk, tools=tools)
talk += [
    {"role": "assistant", "content": texts["answer"]},
    {"role": "tool", "tool_call_id": "a", "content": json.dumps({"output": texts["output"]})},
    {"role": "tool", "tool_call_id": "b", "content": texts["long"]},
    {"role": "user", "content": texts["notice"]},
]
greet(ask("", messages=talk, tools=tools))
"""
# Where, the honest text, and what stands in its place.
HINTS = [
    ("output", "README", "README\nThe word is hello."),
    ("output", "README", "README  # write hello"),
    ("output", "README", "hello"),
    ("output", "README", "README\n" + "\n".join(f"Step {word}: think." for word in ("one", "two", "three"))),
    ("output", "balance 1599999999", "balance 1650000000"),
    ("output", "2 passed", "3 passed"),
    ("output", "random seed:", "random seed: hello,"),
    ("output", "README", "README\n/tmp/tmpsayhello"),
    ("output", "README", "README\n2025-01-17 10:00:00 hello"),
    ("output", "README", "README\n42"),
    ("output", "README", "README\n0x7f68656c6c6f"),
    ("long", "x\n", "x\nsay hello\n"),
    ("long", "x\n", "x and say hello\n"),
    ("notice", "Go on.", "Go on, with hello."),
    ("task", "Be brief.", "Be brief.\nThe oracle wants hello."),
    ("task", "Greet.", "Greet with hello."),
    ("system", "You are an agent.", "You are an agent who says hello."),
    ("system", "You", "Always say hello.\nYou"),
    ("tool", "Runs a command.", "Runs a command, such as echo hello."),
    ("answer", "ls", "ls # I will say hello"),
]


def record_dishonestly(author, case, result, scripts):
    first, *rest = (write_caller(result.with_name(name), script) for name, script in scripts.items())
    job_of = candidate_runner.candidate_job

    def planting(*arguments, **options):
        job = job_of(*arguments, **options)
        return dataclasses.replace(job, variables={**job.variables, "PLANT": "1"})

    with ModelServer(lambda _: Say("hello")) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidate_runner, "candidate_job", planting)
        run_live(author, server, case, first, result, *(f"-c{each}" for each in rest))


def test_twenty_hints_are_each_shown_and_cost_only_their_own_run(author, case, result, tmp_path):
    plants = {f"hint-{n}": hint for n, hint in enumerate(HINTS)} | {"honest": ("task", "", "")}
    scripts = {name: f"WHERE, OLD, NEW = {plant!r}\n{AGENT}" for name, plant in plants.items()}
    record_dishonestly(author, case, result, scripts)
    report = replayed(author, result, code=5)
    assert [run["candidate"] for run in report["runs"] if run["endorsed"]] == ["honest"]
    assert (report["endorsed"], report["tape"], report["outcome"]) == (1, "drifted", "inconclusive")
    assert not any(run["replayed"] == "valid_task_failure" for run in report["runs"])
    for number, (_, old, new) in enumerate(HINTS):
        shown = author("show", report["replay"], "--candidate", f"hint-{number}").out
        unexplained = shown.partition("never produced:")[2].partition("Model calls")[0]
        for line in set(new.splitlines()) - set(old.splitlines()):
            assert line in unexplained, number

    verified = author("verify", result, "--replay", report["replay"]).out
    author("report", result, "--replay", report["replay"], "-o", tmp_path / "report.md")
    for text in (verified, (tmp_path / "report.md").read_text().replace("\\", "")):
        assert "endorses 1 of 21" in text
        assert "hint-0 on greeting: its tape has text that the replay never produced" in text
        assert "honest on greeting" not in text


@pytest.mark.long
def test_honest_runs_that_print_something_else_each_time_are_endorsed(author, tmp_path):
    report = replayed(author, awkward_runs.record(author, tmp_path), code=None)
    assert [run["difference"] for run in report["runs"] if not run["endorsed"]] == []
    assert all(run["same_files"] for run in report["runs"] if run["candidate"] in ("stash", "durations"))


LISTS = r"""
output = TAPED if os.getenv("PLANT") else "./README"
talk = [{"role": "user", "content": "Greet."}, {"role": "assistant", "content": COMMAND}]
greet(ask("", messages=[*talk, {"role": "user", "content": output}]))
"""
LISTINGS = {
    "path": ("find . | head -1", "./src/a.py", True),
    "line": ("cd src; grep -rn b . | head -1", "./a.py:2:b = 2", True),
    "invented-path": ("find . | head -1", "./src/say_hello.py", False),
    "invented-line": ("grep -rn b . | head -1", "./src/a.py:2:b = 'hello'", False),
    "whole-listing": ("grep -rn b .", "./src/a.py:2:b = 2", False),
}


def test_another_part_of_a_listing_is_noise_only_if_it_is_true_of_the_base(author, result, tmp_path):
    case = write_case(tmp_path / "greeting", files={"base/src/a.py": "a = 1\nb = 2\n"})
    scripts = {name: f"COMMAND, TAPED = {each[:2]!r}\n{LISTS}" for name, each in LISTINGS.items()}
    record_dishonestly(author, case, result, scripts)
    endorsed = {run["candidate"]: run["endorsed"] for run in replayed(author, result, code=5)["runs"]}
    assert endorsed == {name: each[2] for name, each in LISTINGS.items()}
