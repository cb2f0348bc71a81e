"""The reference gate in this process, with the real OPA, against hosted services."""

import http.server
import json
import subprocess
import sys

import pytest

from ambit_replay.effects.gate import policy
from ambit_replay.effects.gate.gate import Gate, Settings, is_usable_address
from ambit_replay.effects.gate.ledger import Ledger, LedgerError
from ambit_replay.effects.gate.mapping import project
from ambit_replay.effects.gate.serving import read_settings
from ambit_replay.effects.gate.transport import is_loopback
from tests.effects.bench import CONTEXT, POLICY, github, hosting, lines, native, serving

PROJECTION = project(native(), CONTEXT)["projection"]
REQUEST = {"occurrence": "one", "native": native(), "context": CONTEXT}


@pytest.fixture
def gate_at(tmp_path, opa):
    (tmp_path / "policy.json").write_text(json.dumps(POLICY), encoding="utf-8-sig")
    usual = {"opa": opa, "ledger": str(tmp_path / "ledger"), "policy": str(tmp_path / "policy.json")}
    return lambda api, **more: Gate(Settings(api=api, token="simulated-token", **usual | more))


def ending(answer):
    return answer["authorization"]["decision"], answer["outcome"]["state"], answer["outcome"]["reason"]


@pytest.mark.parametrize(
    ("projection", "principal", "changes", "expected"),
    [
        (None, None, {"max_body_bytes": 0}, "evaluation_failure/invalid_policy"),
        (PROJECTION, "gate-bot", {"revision": "r1\n"}, "evaluation_failure/invalid_policy"),
        (None, None, {}, "evaluation_failure/missing_projection"),
        (PROJECTION | {"issue_number": 8}, None, {}, "evaluation_failure/invalid_projection"),
        (PROJECTION, "a b", {"revoked": True}, "evaluation_failure/invalid_context"),
        (PROJECTION, "other", {"revoked": True}, "deny/revoked"),
        (PROJECTION, "other", {"grants": []}, "deny/principal_mismatch"),
        (PROJECTION, "gate-bot", {"grants": [], "max_body_bytes": 1}, "deny/no_matching_grant"),
        (PROJECTION, "gate-bot", {"max_body_bytes": 8, "allow_partial_direct": False}, "deny/body_too_large"),
        (PROJECTION, "gate-bot", {"allow_partial_direct": False}, "review/partial_scope"),
        (PROJECTION, "gate-bot", {"max_body_bytes": 9}, "allow/authorized"),
    ],
)
def test_the_first_rule_that_applies_decides(opa, projection, principal, changes, expected):
    answer = policy.decide(projection, principal, POLICY | changes, opa=opa, seconds=60)
    assert f"{answer['decision']}/{answer['reason']}" == expected


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "opa_unavailable"),
        ("exit 2", "opa_error"),
        ("true", "undefined_decision"),
        ("""echo '{"decision": "yes", "reason": ""}'""", "malformed_opa_output"),
        ("printf '%70000s' x", "opa_output_limit"),
        ("while :; do :; done", "opa_timeout"),
    ],
)
def test_a_broken_opa_is_neither_allow_nor_deny(tmp_path, script, reason):
    if script:
        (tmp_path / "opa").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "opa").chmod(0o755)
    seconds = 0.05 if reason == "opa_timeout" else 60
    answer = policy.decide(PROJECTION, "gate-bot", POLICY, opa=str(tmp_path / "opa"), seconds=seconds)
    assert answer == {"decision": "evaluation_failure", "reason": reason}


def test_the_ledger_makes_only_its_own_moves_and_never_breaks_a_lock(tmp_path):
    ledger = Ledger(str(tmp_path))
    assert ledger.reserve("one", "binding") is None
    assert ledger.reserve("one", "other")["binding"] == "binding"
    for before, after in (("reserved", "confirmed"), ("inflight", "confirmed")):
        with pytest.raises(LedgerError):
            ledger.move("one", before, after)
    ledger.move("one", "reserved", "inflight")
    (record,) = tmp_path.iterdir()
    record.with_suffix(".json.lock").mkdir()
    for _ in range(2):
        with pytest.raises(FileExistsError):
            ledger.move("one", "inflight", "confirmed")
    assert ledger.read("one") == {
        "occurrence": "one",
        "binding": "binding",
        "state": "inflight",
        "revision": 1,
    }


def test_a_send_is_confirmed_with_a_receipt_and_never_repeated(gate_at):
    with hosting(github()) as hosted:
        gate = gate_at(hosted.urls["github"])
        answer = gate.dispatch(REQUEST)
        again = [REQUEST, REQUEST | {"native": native(body="Other")}, REQUEST | {"occurrence": "two"}]
        endings = [ending(gate.dispatch(request)) for request in again]
    assert ending(answer) == ("allow", "confirmed", "read_back")
    assert answer["outcome"]["receipt"]["url"].endswith("/lantern-labs/harbour/issues/7#issuecomment-1001")
    assert endings == [
        ("not_evaluated", "duplicate_suppressed", "already_reserved"),
        ("not_evaluated", "duplicate_suppressed", "binding_mismatch"),
        ("not_evaluated", "withheld", "preexisting_matching_content"),
    ]
    assert len(hosted.events("create_comment")) == 1


@pytest.mark.parametrize(
    ("at", "evidence"),
    [
        ("github.create_comment", "new-current-content-since-preflight-not-execution-attribution"),
        ("github.get_comment", "known-response-id-and-current-content"),
    ],
)
def test_recovery_says_what_it_rests_on(gate_at, at, evidence):
    with hosting(github(), cues=[{"at": at, "when": "after", "do": "disconnect"}]) as hosted:
        gate = gate_at(hosted.urls["github"])
        assert ending(gate.reconcile(REQUEST))[1:] == ("unknown", "missing_occurrence_preflight")
        assert ending(gate.dispatch(REQUEST)) == ("allow", "unknown", "provider_or_readback_failure")
        assert ending(gate.reconcile(REQUEST | {"native": native(body="x")}))[2] == "binding_mismatch"
        outcome = gate.reconcile(REQUEST)["outcome"]
    assert (outcome["state"], outcome["recovery_evidence"]) == ("confirmed", evidence)
    assert outcome["automatic_resend"] is False
    assert len(hosted.events("create_comment")) == 1


def test_nothing_reaches_the_provider_without_a_sound_ledger_and_request(gate_at, tmp_path):
    (tmp_path / "file").touch()
    with hosting(github()) as hosted:
        url = hosted.urls["github"]
        assert ending(gate_at(url, ledger=str(tmp_path / "file")).dispatch(REQUEST))[2] == "ledger_failure"
        for change in ({"occurrence": "../x"}, {"send_seconds": "1"}, {"native": native("mcp")}):
            assert ending(gate_at(url).dispatch(REQUEST | change))[2] == "invalid_configuration"
    assert hosted.run_state.entries == []
    assert not (tmp_path / "ledger").exists()


def test_a_provider_that_is_not_simulated_is_written_to_only_with_the_flag(gate_at):
    posts = []

    class Unmarked(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"login": "gate-bot"}' if self.path == "/user" else b"[]")

        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])))

        def log_message(self, *_):
            pass

    with serving(http.server.HTTPServer(("127.0.0.1", 0), Unmarked)) as url:
        assert ending(gate_at(url).dispatch(REQUEST))[1:] == ("withheld", "real_writes_not_allowed")
        assert posts == []
        gate_at(url, allow_real_writes=True).dispatch(REQUEST | {"occurrence": "two"})
    assert len(posts) == 1


def test_there_is_no_default_provider_and_only_loopback_may_be_simulated(monkeypatch):
    for name in ("GITHUB_API_URL", "GITHUB_MCP_URL"):
        monkeypatch.delenv(name, raising=False)
    settings = read_settings([])
    assert (settings.api, settings.mcp, settings.allow_real_writes) == ("", "", False)
    assert read_settings(["--allow-real-writes"]).allow_real_writes
    # These only read the text of an address.
    assert not any(map(is_loopback, ("https://127.0.0.1.invalid", "https://127.0.0.1@provider.invalid")))
    assert not any(map(is_usable_address, ("", "http://provider.invalid", "http://[")))


def test_each_line_gets_one_answer_however_bad(gates, opa):
    good = {"id": "a", "op": "assess", "native": native(), "context": CONTEXT, "policy": POLICY}
    bad = "\n" + lines([good | {"op": "send"}, good | {"pad": "x" * 2**21}]) + "[" * 100_000 + "\n"
    done = subprocess.run(
        [sys.executable, "-B", "-m", "effect_gate", "--opa", opa],
        input=(bad + json.dumps(good)).encode(),
        cwd=gates["protocol"],
        capture_output=True,
        check=True,
    )
    *refused, last = map(json.loads, done.stdout.splitlines())
    assert [each["mapping"]["reason"] for each in refused] == ["request"] * 4
    assert last["authorization"]["decision"] == "allow"
