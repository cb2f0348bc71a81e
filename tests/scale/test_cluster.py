import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ambit_replay.runs.verification import open_result
from ambit_replay.store.trees import walk
from ambit_replay.store.unpacked import UnpackedTrees
from ambit_replay.workbench import Workbench
from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.programs import require_program
from tests.support.results import snapshot


def in_own_namespaces():
    flags = ["--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prefix = [require_program("unshare"), *flags]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("this user cannot make namespaces")
    return prefix


def test_a_cluster_gives_the_local_verdicts_though_a_worker_is_killed(author, person, tools, tmp_path):
    pytest.importorskip("ray")
    for name, wanted in {"hello": "hello", "goodbye": "goodbye"}.items():
        files = {
            "oracle/check.sh": f'[ "$(cat greeting.txt)" = {wanted} ]',
            "base/large": os.urandom(9 * 2**20),
        }
        write_case(tmp_path / "cases" / name, files=files)
    author("seal", tmp_path / "cases", "-o", tmp_path / "bundle")
    workers = [person("worker-1"), person("worker-2")]
    for worker in workers:
        author("trust", "add", worker.key, "--role", "runner")
        # The cluster has no network to fetch environments by.
        for tree in (tools.python(), tools.bubblewrap()):
            roots = UnpackedTrees(tmp_path / f"cache-of-{worker.name}" / "roots")
            roots.provide(tree.digest, walk(tree.folder).__iter__)
    flags = candidate_flags(tmp_path, {"slow": f"sleep 3; {GREETS}; cp large copy"})
    run = ["run", tmp_path / "bundle", *flags, "--repeat", "2", "--json", "--offline"]
    local = author(*run, "-o", tmp_path / "local", "--jobs", 4, code=1).json["runs"]

    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as ray_folder:
        scenario = [sys.executable, Path(__file__).with_name("cluster_scenario.py"), tmp_path]
        done = subprocess.run(
            [*in_own_namespaces(), *scenario, *run, "-o", tmp_path / "result"],
            env=os.environ | {"AMBIT_REPLAY_HOME": str(author.home), "RAY_FOLDER": ray_folder},
            capture_output=True,
            text=True,
            check=False,
        )
    assert done.returncode == 1, done.stderr
    assert "was lost" in done.stderr
    clustered = json.loads(done.stdout)["runs"]
    assert [(run["case"], run["state"]) for run in clustered] == [
        (run["case"], run["state"]) for run in local
    ]
    assert {run["state"] for run in local} == {"valid_task_success", "valid_task_failure"}

    with Workbench(author.options()) as bench:
        records = open_result(tmp_path / "result", bench.verifier()).records
    runs = [run for attempts in records.attempts.values() for run in attempts]
    assert {run.signer for run in runs if run.predicate.ending == "completed"} == {
        each.identity.signer for each in workers
    }
    assert [run.signer for run in runs if run.predicate.ending == "fault"] == [author.identity.signer]
    assert sorted(run["attempts"] for run in clustered) == [1, 1, 1, 2]
    # The killed worker could not tidy up, so its home shows all that it was sent.
    sent = snapshot(workers[1].home / "scratch").values()
    assert any(b"ambit-replay/case/1" in content for content in sent)
    assert not any(content.startswith(b"age-encryption.org") or b"AGE-SECRET" in content for content in sent)
