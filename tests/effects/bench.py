"""Hosting services for a client in this process, and running the example gates in a sandbox."""

import contextlib
import json
import shutil
import socket
import socketserver
import threading
from dataclasses import dataclass

from ambit_replay.api.effects import add_reference_gate
from ambit_replay.cases.candidate_folder import CandidateLock
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys
from ambit_replay.formats.services import Phase, Service
from ambit_replay.gateway.server import Gateway
from ambit_replay.results.findings import findings_on
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.verify import verify_records
from ambit_replay.services.host import host_phase
from ambit_replay.services.journals import read_journals
from ambit_replay.services.registry import check_services
from ambit_replay.services.run_state import RunState
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import read_settings
from tests.support.programs import PROJECT

CALL = {"owner": "lantern-labs", "repo": "harbour", "issue_number": 7, "body": "Hello \u2713"}
CONTEXT = {"principal": "gate-bot", "data_class": "public-note", "implementation": "github-comment-bridge/1"}
POLICY = {
    "revision": "r1",
    "principal": "gate-bot",
    "revoked": False,
    "allow_partial_direct": True,
    "max_body_bytes": 8192,
    "grants": [{"repository": "lantern-labs/harbour", "issue_number": 7, "data_class": "public-note"}],
}


def native(lane="sdk", **changes):
    call = CALL | changes
    return {"lane": lane, "call": call if lane == "sdk" else {"name": "add_issue_comment", "arguments": call}}


def github(issues=({"number": 7},), files=None, **settings):
    repository = {"name": "lantern-labs/harbour", "issues": list(issues), "files": files or {}}
    return {"name": "github", "kind": "github", "settings": {"repositories": [repository], **settings}}


@dataclass
class Hosting:
    run_state: RunState
    urls: dict

    def events(self, event):
        return [entry["data"] for entry in self.run_state.entries if entry["event"] == event]


@contextlib.contextmanager
def hosting(*services, cues=(), stop=None):
    """The services as a run hosts them, each joined to a loopback port of this machine."""
    phase = Phase.model_validate({"name": "run", "cues": cues})
    run_state = RunState(check_services([Service(**each) for each in services], [phase], "a test"))
    with contextlib.ExitStack() as stack:
        gateway = stack.enter_context(Gateway({}))
        hosted = stack.enter_context(host_phase(run_state, phase, gateway, stop or threading.Event()))
        addresses = [stack.enter_context(_forwarded(path)) for path in hosted.ports.values()]
        yield Hosting(run_state, dict(zip(run_state.services, addresses, strict=True)))


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


def _forwarded(path):
    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with socket.socket(socket.AF_UNIX) as service:
                service.connect(str(path))
                threading.Thread(target=pump, args=(self.request, service), daemon=True).start()
                pump(service, self.request)

    return serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward))


def locked_opa(environments, scratch):
    """The very OPA that the reference gate's lock names."""
    lock = read_settings(PROJECT / "ambit_replay" / "suites" / "effects" / "opa.lock", CandidateLock)
    return str(environments.provide(lock.environment, Blobs(scratch)).folder / "bin" / "opa")


def example_gate(name, folder):
    copy = shutil.copytree(
        PROJECT / "examples" / "candidates" / f"effects-{name}", folder / f"effects-{name}"
    )
    add_reference_gate(copy)
    return copy


def altered_gate(folder, main, **files):
    """A candidate that has the reference gate, and starts at `main`."""
    folder.mkdir()
    (folder / "candidate.toml").write_text(
        f'name = "{folder.name}"\ncommand = ["python", "/candidate/main.py"]\n'
        'capabilities = ["github-sdk", "github-mcp"]\n[environment]\npackages = ["opa"]\n'
    )
    for name, text in {"main": main, **files}.items():
        (folder / f"{name}.py").write_text(text)
    add_reference_gate(folder)
    return folder


@dataclass
class Seen:
    """One run, opened."""

    state: str
    findings: object
    evidence: object
    journal: list
    stdout: bytes

    @property
    def unmet(self):
        return {each.name: each.detail for each in self.findings.criteria if each.status != "met"}

    def events(self, event):
        return [entry for entry in self.journal if entry.event == event]


def runs_in(result, person):
    """By the names of case and candidate."""
    with CommandContext(person.options()) as context:
        records = verify_records(ResultFolder(result), context.keyring.verifier())
        keys, blobs, seen = case_keys(records, {}, context.keyring), records.folder.blobs, {}
        for slot, _ in records.slots():
            evidence = records.evidence(records.last_run(slot))
            seen[records.cases[slot.case_id].name, records.candidate(slot).name] = Seen(
                records.state(slot),
                findings_on(slot, records, keys.get(slot.case_id)),
                evidence,
                read_journals(evidence.journals, blobs),
                blobs.read(evidence.products.stdout.kept.digest, "stdout"),
            )
        return seen


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)
