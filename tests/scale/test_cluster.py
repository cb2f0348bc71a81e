import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ambit_replay.cases.lock import built_blobs, read_case_lock
from ambit_replay.context import CommandContext
from ambit_replay.results.verify import verify_result
from ambit_replay.store.trees.entries import walk
from ambit_replay.store.trees.unpacked import UnpackedTrees
from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.programs import require_program
from tests.support.results import snapshot

# Ray blocks signals in its processes, which a candidate must not inherit.
_WORKS = f'{GREETS}; cp large copy; while read -r line; do [[ $line == Sig[BI]* ]] && echo "$line"; done'
_WORKS += " < /proc/self/status; true"


def in_own_namespaces():
    flags = ["--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prefix = [require_program("unshare"), *flags]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("this user cannot make namespaces")
    return prefix


def on_a_cluster(folder, author, arguments):
    (folder / "command.json").write_text(
        json.dumps([sys.executable, "-m", "ambit_replay", *map(str, arguments)])
    )
    scenario = [sys.executable, Path(__file__).with_name("cluster_scenario.py"), folder]
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp", ignore_cleanup_errors=True) as short:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        done = subprocess.run(
            [*in_own_namespaces(), *scenario],
            env=variables | {"AMBIT_REPLAY_HOME": str(author.home), "RAY_TMPDIR": short},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "endings.json").read_text())


def records_of(result, who):
    with CommandContext(who.options()) as context:
        return verify_result(result, context.keyring.verifier()).records


def outcomes(records):
    products = {slot: records.evidence(runs[-1]).products for slot, runs in records.attempts.items()}
    return [
        (slot.case_id, records.state(slot), products[slot].workspace.digest, products[slot].stdout)
        for slot, _ in records.slots()
    ]


def test_a_cluster_gives_the_local_verdicts_though_a_worker_is_killed(
    author, person, environments, tools, tmp_path
):
    pytest.importorskip("ray")
    # It is larger than one transfer, on the way out and on the way back.
    large = os.urandom(9 * 2**20)
    for name in ("hello", "goodbye"):
        files = {"oracle/check.sh": f'[ "$(cat greeting.txt)" = {name} ]', "base/large": large}
        write_case(tmp_path / "cases" / name, files=files)
    author("seal", tmp_path / "cases", "-o", tmp_path / "bundle")
    case = tmp_path / "cases/hello"
    root = environments.provide(read_case_lock(case).environment, built_blobs(case))
    workers = [person("worker-1"), person("worker-2")]
    for worker in workers:
        author("trust", "add", worker.key, "--role", "runner")
        # The cluster has no network to fetch environments by.
        for tree in (root, tools.python(), tools.bubblewrap()):
            roots = UnpackedTrees(tmp_path / f"cache-of-{worker.name}" / "roots")
            roots.provide(tree.digest, walk(tree.folder).__iter__)
    run = ["run", tmp_path / "bundle", "--repeat", 2, "--json", "--offline", "--sandbox", "bubblewrap"]
    author(*run, *candidate_flags(tmp_path, {"prompt": _WORKS}), "-o", tmp_path / "local", code=1)
    waits = candidate_flags(tmp_path, {"waits": f"sleep 3600; {_WORKS}"})

    interrupted, resumed = on_a_cluster(tmp_path, author, [*run, *waits])
    assert "Interrupted" in interrupted["err"]
    assert not interrupted["left"]
    assert resumed["code"] == 1, resumed["err"]
    assert "was lost" in resumed["err"]
    assert sorted(each["attempts"] for each in json.loads(resumed["out"])["runs"]) == [1, 1, 1, 2]

    records, local = (records_of(tmp_path / name, author) for name in ("result", "local"))
    assert outcomes(records) == outcomes(local)
    assert {state for _, state, *_ in outcomes(local)} == {"valid_task_success", "valid_task_failure"}
    runs = list(records.all_attempts())
    # The runs that Ctrl-C ended are signed as started again, by whoever signed the next attempt.
    assert sum(run.predicate.restarts or 0 for run in runs) >= len(workers)
    completers = {run.signer for run in runs if run.predicate.ending == "completed"}
    assert completers == {each.identity.signer for each in workers}
    assert [run.signer for run in runs if run.predicate.ending == "fault"] == [author.identity.signer]
    # The killed worker could not tidy up, so its home shows all that it was sent.
    sent = snapshot(workers[1].home / "scratch").values()
    assert any(b"ambit-replay/case/1" in content for content in sent)
    assert not any(content.startswith(b"age-encryption.org") or b"AGE-SECRET" in content for content in sent)
