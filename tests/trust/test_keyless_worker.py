"""A cluster's worker that signs keylessly. Its runs are read on the driver's threads."""

import contextlib
import dataclasses

import pytest

from ambit_replay.runs.ray import nodes
from ambit_replay.runs.ray.worker import Worker
from tests.support.cases import GREETS, write_candidate, write_case
from tests.support.sigstore import ISSUER, PERSON


class LocalNode(nodes.Node):
    """A real worker, called directly: the network namespace of the Ray tests has no way to a Sigstore."""

    def call(self, method, *arguments, **options):
        return getattr(self.actor, method)(*arguments, **options)


@pytest.fixture
def run_on_a_keyless_worker(author, person, sigstore, monkeypatch, tmp_path):
    @contextlib.contextmanager
    def open_nodes(_address, plan_request, runtime):
        options = person("worker").options(keyless=True, sigstore_config=sigstore.config)
        settings = dataclasses.replace(nodes._worker_settings(plan_request, runtime.options), options=options)
        with contextlib.closing(Worker()) as worker:
            node = LocalNode("the only node", 2, worker, runtime)
            node.introduction = node.call("open", settings)
            yield [node]

    monkeypatch.setattr("ambit_replay.api.run.open_nodes", open_nodes)
    monkeypatch.setenv("SIGSTORE_ID_TOKEN", sigstore.token())
    author("trust", "add", PERSON, "--issuer", ISSUER, "--role", "runner")
    case, good = write_case(tmp_path / "greeting"), write_candidate(tmp_path / "good", GREETS)
    command = ["run", case, "-c", good, "-o", tmp_path / "result", "--repeat", 2, "--ray", "auto", "--json"]
    return lambda code: author(*command, code=code)


def test_its_runs_hold_under_a_pinned_root(run_on_a_keyless_worker, author, sigstore, tmp_path):
    author("trust", "root", sigstore.root)
    assert run_on_a_keyless_worker(code=0).json["counts"]["valid_task_success"] == 2
    signers = author("verify", tmp_path / "result", "--json").json["signers"]
    assert {each["signer"]: each["roles"] for each in signers}[f"{PERSON} via {ISSUER}"] == ["runner"]


def test_its_runs_are_refused_without_that_root(run_on_a_keyless_worker):
    said = run_on_a_keyless_worker(code=4)
    assert said.json["counts"]["invalid_infrastructure"] == 2
    assert "keyless signature that does not hold" in said.err
