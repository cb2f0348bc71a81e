"""Inspect AI and Harbor against a sealed run: the same image, commands and number at once, with no network.

Both are tuned for speed, and their start-up is left out of their time, while ours is included.
`.ci/install-programs` installs both, and the Compose plug-in that they need.
"""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import docker

from benchmarks import trivial
from benchmarks.sealed_run import twice_for_each
from benchmarks.timing import PROCESSORS, cost_of, print_ratio
from benchmarks.trivial import COMMAND, SIZE, TrivialSuite

PROGRAMS = Path.home() / ".cache" / "ambit-replay-tests"
FURTHER = 20
# Inspect's default, and on two processors Harbor's too.
AT_ONCE = 2 * PROCESSORS
# By default Inspect waits a second for each container to stop, and Harbor ten.
SERVICE = {"network_mode": "none", "init": True, "stop_grace_period": "0s"}
set_up = trivial.set_up
INSPECT_TASK = """\
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox.docker import prereqs

# Inspect asks for Docker Engine 24.0.6, and Debian 12 has 20.10. The check still runs, with a lower floor.
prereqs.validate_docker_engine.__defaults__ = ("20.10.0",)


@solver
def act():
    async def solve(state, generate):
        assert (await sandbox().exec({command})).success
        return state

    return solve


@scorer(metrics=[accuracy()])
def check():
    async def score(state, target):
        return Score(value=int((await sandbox().exec({command})).success))

    return score


@task
def trivial():
    samples = [Sample(input=f"This is case-{{number}}.") for number in range({size})]
    return Task(samples, solver=act(), scorer=check(), sandbox=("docker", "compose.yaml"))
"""


def with_compose(folder):
    """Variables under which `docker compose` is the installed one."""
    (folder / "cli-plugins").mkdir()
    (folder / "cli-plugins" / "docker-compose").symlink_to(PROGRAMS / "compose/bin/docker-compose")
    return {"DOCKER_CONFIG": folder}


def run_inspect(suite, size):
    folder = Path(tempfile.mkdtemp(dir=suite.scratch))
    service = {"image": suite.image, "x-local": True, "command": "tail -f /dev/null", **SERVICE}
    (folder / "compose.yaml").write_text(json.dumps({"services": {"default": service}}))
    (folder / "task.py").write_text(INSPECT_TASK.format(command=COMMAND, size=size))
    cost = cost_of(
        *(PROGRAMS / "inspect/bin/inspect", "eval", "task.py", "--model", "none"),
        *("--max-sandboxes", AT_ONCE, "--sandbox-prebuilt", "--display", "none", "--no-log-realtime"),
        folder=folder,
        XDG_DATA_HOME=folder,
        **with_compose(folder),
    )
    (log,) = folder.glob("logs/*.eval")
    report = json.loads(subprocess.check_output([PROGRAMS / "inspect/bin/inspect", "log", "dump", log]))
    if report["status"] != "success":
        sys.exit(f"Inspect failed: {report['error']['message']}")
    scores = [sample["scores"]["check"]["value"] for sample in report["samples"]]
    require_all_passed("Inspect", scores, size)
    return cost.seconds


def run_harbor(suite, size):
    folder, command = Path(tempfile.mkdtemp(dir=suite.scratch)), " ".join(COMMAND)
    files = {
        "instruction.md": "Do nothing.\n",
        "task.toml": f'[environment]\ndocker_image = "{suite.image}"\n',
        "environment/docker-compose.yaml": json.dumps({"services": {"main": SERVICE}}),
        "solution/solve.sh": f"#!/bin/bash\n{command}\n",
        "tests/test.sh": f"#!/bin/bash\n{command} && echo 1 > /logs/verifier/reward.txt\n",
    }
    for path, text in ((f"tasks/case-{n}/{name}", text) for n in range(size) for name, text in files.items()):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    cost = cost_of(
        *(PROGRAMS / "harbor/bin/harbor", "run", "--path", "tasks", "--agent", "oracle", "--env", "docker"),
        *("--n-concurrent", AT_ONCE, "--yes", "--quiet"),
        folder=folder,
        HOME=folder,
        HARBOR_TELEMETRY=0,
        LITELLM_LOCAL_MODEL_COST_MAP=True,
        **with_compose(folder),
    )
    rewards = [float(path.read_text()) for path in folder.glob("jobs/*/*/verifier/reward.txt")]
    require_all_passed("Harbor", rewards, size)
    return cost.seconds


def require_all_passed(peer, scores, size):
    if scores != [1] * size:
        sys.exit(f"{peer} passed {sum(scores)} of {size} cases, so its time says nothing.")


def bare_container(suite):
    api = docker.from_env().api

    def start():
        settings = api.create_host_config(network_mode="none", log_config={"Type": "none"})
        container = api.create_container(suite.image, COMMAND, network_disabled=True, host_config=settings)
        api.start(container)
        status = api.wait(container)["StatusCode"]
        api.remove_container(container)
        if status:
            raise RuntimeError(f"The bare container exited with {status}.")

    return start


def time_for_a_case(run):
    """Return what each further case adds to a peer's time, which leaves out its start-up."""
    # The first command may compile or cache something.
    run(1)
    return (run(AT_ONCE + FURTHER) - run(AT_ONCE)) / FURTHER


def main(folder):
    suite, ours = TrivialSuite(folder), {}
    for sandbox in ("bubblewrap", "docker"):
        suite.warm_up(sandbox)
        ours[sandbox] = 1000 * suite.run(sandbox, jobs=AT_ONCE).seconds / SIZE
    floor = 1000 * twice_for_each(bare_container(suite), AT_ONCE).seconds / SIZE
    print_ratio("A case: docker / two bare containers", ours["docker"], floor, "ms")
    for name, run in {"Inspect": run_inspect, "Harbor": run_harbor}.items():
        theirs = 1000 * time_for_a_case(functools.partial(run, suite))
        for sandbox, own in ours.items():
            print_ratio(f"A case: {name} / {sandbox}", theirs, own, "ms")
