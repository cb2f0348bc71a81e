"""Replaying a run of mini-swe-agent, against its commands run bare.

A scripted model has the agent look around a source release, change it and run its tests, in about as many
calls as a real model makes. Bare means the same programs on the host, in a copy of the base whose making
is not timed. Both bare sides end with the oracle's tests, since a replay does. One has only the commands. The
other has the agent type them, as it does in a replay, with the scripted model on loopback.
"""

import functools
import os
import shutil
import tempfile
from pathlib import Path

import ambit_replay
from ambit_replay.cases.candidates import open_candidate
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import find_cases, open_source
from ambit_replay.gateway.routes import variables_for
from ambit_replay.runs.candidate_job import stage_of
from benchmarks.timing import command, cost_of, in_turns, prepared, print_times
from tests.support.model_server import ModelServer, Say

PACKAGE = "networkx/algorithms/shortest_paths"
TESTS = f"python -m pytest -q -p no:cacheprovider {PACKAGE}"
TRY = "python -c 'import networkx as nx; print(nx.shortest_path(nx.path_graph({}), 0, 2))'"
FILES = ("generic", "weighted", "unweighted", "dense", "astar")
COMMANDS = [
    "ls",
    "grep -rn 'def shortest_path' networkx | sort",
    f"find {PACKAGE} -name '*.py' | sort",
    *(f"sed -n 1,150p {PACKAGE}/{name}.py" for name in FILES),
    *(f"grep -n '^def ' {PACKAGE}/{name}.py" for name in FILES),
    *map(TRY.format, (3, 4, 5)),
    TESTS,
    f"sed -i 's/method not supported/unknown method/' {PACKAGE}/generic.py",
    f"grep -n 'unknown method' {PACKAGE}/generic.py",
    *map(TRY.format, (3, 4, 5)),
    TESTS,
    "python -m pytest -q -p no:cacheprovider networkx/classes",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
]
TASK = "Say 'unknown method' where shortest_path is given one.\n"
CASE = f"""\
name = "paths"
class = "synthetic_supplement"
cutoff = 2025-01-17T00:00:00Z

[base]
pypi = "networkx==3.4.2"

[environment]
packages = ["python=3.12", "pytest"]

[budget]
seconds = 3600

[oracle]
kind = "command"
command = {TESTS.split()}
"""


def scripted_model():
    return ModelServer([Say("I will run this.", [("bash", {"command": line})]) for line in COMMANDS])


def set_up():
    return prepared("agent-run", _record)


def _record(folder):
    (folder / "case/input").mkdir(parents=True)
    (folder / "case/input/task.md").write_text(TASK)
    (folder / "case/case.toml").write_text(CASE)
    command(folder, "candidate", "new", "agent", "--agent", "mini-swe-agent", "--model", "scripted")
    with scripted_model() as model:
        flags = ("--live", "--sandbox", "bubblewrap", "-o", "result")
        command(folder, "run", "case", "--candidate", "agent", *flags, **model.variables)


def unpacked_trees(inputs):
    """Return the folders of the base, of the case's root and of the agent's environment."""
    with CommandContext(ambit_replay.Options(home=inputs / "home")) as context:
        verifier, runtime = context.keyring.verifier(), context.runtime
        records = open_source(inputs / "result", verifier, context.home).records
        (case,) = find_cases(records, (), verifier, context.home).values()
        agent = open_candidate(records.plan.predicate.candidates[0], records.folder.blobs)
        stage, lock = stage_of(case.require_task(), runtime), agent.package.environment
        own = runtime.environments.with_bytecode(lock, agent.blobs, runtime.sandbox, root=stage.root)
    return stage.base.folder, stage.root.folder, own.folder


def bare(base, root, script, **variables):
    with tempfile.TemporaryDirectory() as home:
        workspace = shutil.copytree(base, Path(home, "workspace"))
        path = f"{root}/opt/env/bin:{os.defpath}"
        # A sandbox writes no bytecode either.
        script = f"export PYTHONDONTWRITEBYTECODE=1\n{script}\n{TESTS}"
        return cost_of("bash", "-ec", script, folder=workspace, PATH=path, HOME=home, **variables)


def bare_agent(base, root, own, script):
    with scripted_model() as model:
        # With a sandbox's settings, the agent downloads nothing and ignores any provider of the user's.
        variables = {**variables_for(()), **model.variables, "AMBIT_MODEL": "openai/scripted"}
        variables["OPENAI_API_BASE"] = variables["OPENAI_BASE_URL"]
        script = script.replace("/opt/candidate", str(own)).replace("$(cat /input/task.md)", TASK)
        # Under -I, Python would write bytecode into the cached environment, and each replay would mend that.
        before, after = script.split("python -I ")
        cost = bare(base, root, f"({before}python -IB {after})", **variables)
    if len(model.received) != len(COMMANDS):
        raise SystemExit("The bare agent did not run every command.")
    return cost


def replay(inputs):
    with tempfile.TemporaryDirectory() as output:
        return command(inputs, "replay", "result", "--sandbox", "bubblewrap", "-o", output)


def main(_folder):
    inputs = set_up()
    base, root, own = unpacked_trees(inputs)
    ours, commands, agent = in_turns(
        functools.partial(replay, inputs),
        functools.partial(bare, base, root, "\n".join(COMMANDS)),
        functools.partial(bare_agent, base, root, own, (inputs / "agent/run.sh").read_text()),
    )
    print_times(f"replay / its {len(COMMANDS)} commands and the tests, bare", ours, commands)
    print_times("replay / the same with the agent, bare", ours, agent)
