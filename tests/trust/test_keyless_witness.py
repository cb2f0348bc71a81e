"""A keyless runner, a cluster's worker and a witness, of whom only the runner is known to the witness."""

import contextlib
import dataclasses
import pickle

from ambit_replay.runs.ray import nodes
from ambit_replay.runs.ray.worker import Worker
from tests.models.callers import write_caller
from tests.support.cases import write_case
from tests.support.model_server import ModelServer, Say
from tests.support.sigstore import ISSUER, PERSON
from tests.support.witness import serving


class LocalNode(nodes.Node):
    """A real worker, called without Ray but with pickled arguments as Ray would send them."""

    def call(self, method, *arguments, **options):
        return getattr(self.actor, method)(*pickle.loads(pickle.dumps(arguments)), **options)


def test_a_worker_calls_a_witness_for_a_keyless_runner(author, person, sigstore, monkeypatch, tmp_path):
    notary, worker, result = person("notary"), person("worker"), tmp_path / "result"

    @contextlib.contextmanager
    def open_nodes(_address, plan_request, runtime):
        settings = dataclasses.replace(
            nodes._worker_settings(plan_request, runtime.options), options=worker.options()
        )
        with contextlib.closing(Worker()) as actor:
            node = LocalNode("the only node", 2, actor, runtime)
            node.introduction = node.call("open", settings)
            yield [node]

    monkeypatch.setattr("ambit_replay.api.run.open_nodes", open_nodes)
    monkeypatch.setenv("SIGSTORE_ID_TOKEN", sigstore.token())
    for each in (notary, author):
        each("trust", "root", sigstore.root)
    notary("trust", "add", PERSON, "--issuer", ISSUER, "--role", "runner")
    author("trust", "add", worker.key, "--role", "runner")
    author("trust", "add", notary.key, "--role", "witness")
    case, caller = write_case(tmp_path / "greeting"), write_caller(tmp_path / "caller")
    keyless = ("--keyless", "--sigstore-config", sigstore.config)
    with ModelServer([Say("hello")]) as server, serving(notary, server) as url:
        author("run", case, "-c", caller, "-o", result, "--ray", "auto", "--witness", url, *keyless)
    assert author("verify", result, "--json").json["witnessed"] == 1
