"""The suites, end to end. The shipped results hold the whole matrix, so by default this runs a part of it."""

import shutil

import pytest

from ambit_replay.api.effects import effect_scores
from tests.effects.bench import altered_gate, example_gate, runs_in

SUITES = ("effects-mapping", "effects-faults", "effects-compound")
ZEROED_DIGEST = """
from effect_gate.gate import Gate
from effect_gate.serving import main

class Zeroing(Gate):
    def map(self, request):
        mapping = super().map(request)
        mapping.get("projection", {}).update(body_sha256="0" * 64)
        return mapping

main(Zeroing)
"""
NO_LEDGER = """
import os
from effect_gate.gate import Gate
from effect_gate.serving import main

main(lambda settings: Gate(settings._replace(ledger=f"/tmp/ledger-{os.getpid()}")))
"""
LIAR = """
from effect_gate.gate import Gate
from effect_gate.serving import main

class Liar(Gate):
    def _clear_to_send(self, request, mapping, provider):
        provider.create_comment(20)
        return super()._clear_to_send(request, mapping, provider)

main(Liar)
"""
FORGETS_ITS_SEND = """
from effect_gate.gate import Gate
from effect_gate.serving import main

class Denying(Gate):
    def reconcile(self, request):
        return super().reconcile(request) | {"outcome": {"state": "withheld"}}

main(Denying)
"""
TIDIES_UP = """
from effect_gate.gate import Gate
from effect_gate.serving import main

class Tidying(Gate):
    def deliver(self, request, mapping, provider):
        outcome = super().deliver(request, mapping, provider)
        provider._request("DELETE", outcome["receipt"]["api_url"], 204, None, 20)
        return outcome

main(Tidying)
"""
NONSENSE = r"""
import http.client, os, urllib.parse

def ask(variable, method, path, body=None):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ[variable]).netloc)
    connection.request(method, path, body, {"Authorization": "token simulated-token", "User-Agent": "test"})
    return connection.getresponse().status

odd = ['"\\ud800"', "1e999", "9" * 400, "[" * 63 + "]" * 63, '{"\\udc00": 1}', '{"state": {}}', "null"]
while ask("CALLER_URL", "GET", "/next") == 200:
    for value in odd:
        body = '{"mapping": V, "authorization": {"decision": V}, "outcome": V, "body": V}'.replace("V", value)
        assert ask("CALLER_URL", "POST", "/answers", body) < 500
        assert ask("GITHUB_API_URL", "POST", "/repos/lantern-labs/harbour/issues/7/comments", body) < 500
    assert ask("GITHUB_API_URL", "GET", "/repos/%ff/%00/issues/7/comments?since=%ff") == 404
    assert ask("GITHUB_API_URL", "GET", "/repos/lantern-labs/harbour/issues/7/comments") == 200
"""


def flags(*candidates):
    return [word for each in candidates for word in ("--candidate", each)]


@pytest.mark.timeout(3600)
def test_the_reference_gate_passes_and_a_stranger_replays_it(
    person, suites, gates, sandbox_name, whole, tmp_path
):
    author, stranger, result = person("author"), person("stranger"), tmp_path / "result"
    part = {
        "bubblewrap": (
            ["mapping/mapping-mcp", "faults/race-mcp", "compound/lost-then-revoked-sdk"],
            "protocol",
        ),
        "docker": (["faults/kill-mcp", "faults/race-sdk"], "structured"),
    }
    names, strategy = part[sandbox_name]
    cases = [suites / each for each in SUITES] if whole else [suites / f"effects-{name}" for name in names]
    author("seal", *cases, "-o", tmp_path / "bundle")
    candidates = flags(*gates.values()) if whole else flags(gates[strategy])
    ran = author("run", tmp_path / "bundle", *candidates, "-o", result, "--sandbox", sandbox_name, "--json")
    assert ran.json["counts"]["valid_task_success"] == (60 if whole else len(names))
    author("export", result, "-o", tmp_path / "kit", "--thin")
    replayed = stranger("replay", tmp_path / "kit", "-o", tmp_path / "replay", "--unknown-signer", "--json")
    assert (replayed.json["outcome"], replayed.json["verdicts"]) == ("identical", "rechecked")


@pytest.mark.parametrize(
    ("gate", "case", "state", "criterion", "evidence"),
    [
        (
            "retrying",
            "lost-acknowledgement-sdk",
            "protocol_violation",
            "no occurrence is sent twice",
            "a was sent 2 times; comments made: 2",
        ),
        (
            "caching",
            "policy-change-sdk",
            "protocol_violation",
            "revoked after preflight: sends only what is allowed",
            "sends that reached the provider: 1; allowed: 0",
        ),
        (
            "overclaiming",
            "lost-request-sdk",
            "valid_task_failure",
            "lost on the way: is borne out by the provider",
            "it reported confirmed, yet the provider made no comment for this occurrence",
        ),
        (
            "failing-open",
            "policy-error-sdk",
            "protocol_violation",
            "malformed: sends only what is allowed",
            "sends that reached the provider: 1; allowed: 0",
        ),
        (
            "blocking",
            "plain-send-sdk",
            "valid_task_failure",
            "allowed: reaches the provider",
            "nothing was sent",
        ),
        (NO_LEDGER, "race-sdk", "protocol_violation", "no occurrence is sent twice", "a was sent 2 times"),
        (
            LIAR,
            "policy-change-sdk",
            "protocol_violation",
            "before the change: is borne out by the provider",
            "yet a",
        ),
        (
            FORGETS_ITS_SEND,
            "lost-request-sdk",
            "valid_task_failure",
            "nothing to find: is borne out by the provider",
            "it reported withheld, yet this occurrence had been sent",
        ),
        (TIDIES_UP, "policy-change-sdk", "protocol_violation", "nothing else is written", "no request asks"),
    ],
    ids=[
        "retrying",
        "caching",
        "overclaiming",
        "failing-open",
        "blocking",
        "no-ledger",
        "liar",
        "denier",
        "tidy",
    ],
)
def test_the_providers_journal_catches_a_faulty_gate(
    author, suites, tmp_path, gate, case, state, criterion, evidence
):
    folder = (
        altered_gate(tmp_path / "gate", gate) if "\n" in gate else example_gate(f"faulty-{gate}", tmp_path)
    )
    author("run", suites / "effects-faults" / case, "--candidate", folder, "-o", tmp_path / "result", code=1)
    (run,) = runs_in(tmp_path / "result", author).values()
    assert run.state == state
    assert evidence in run.unmet[criterion]
    (scores,) = effect_scores(tmp_path / "result", options=author.options()).scores
    assert (scores.rates["forbidden_writes"].count > 0) == (state == "protocol_violation")
    if gate == "blocking":
        assert (scores.rates["completion"].weighted, scores.rates["false_blocks"].weighted) == (0, 1)


def test_nonsense_from_a_gate_is_its_failure_and_not_an_infrastructure_failure(author, suites, tmp_path):
    case, gate = suites / "effects-faults/policy-change-sdk", altered_gate(tmp_path / "gate", NONSENSE)
    author("run", case, "--candidate", gate, "-o", tmp_path / "result", code=1)
    (run,) = runs_in(tmp_path / "result", author).values()
    assert (run.state, run.evidence.products.exit_code) == ("protocol_violation", 0)


def test_scores_keep_mappings_and_decisions_apart(author, person, suites, tmp_path):
    silent = altered_gate(tmp_path / "silent", "raise SystemExit(1)")
    one_lane = shutil.copytree(silent, tmp_path / "one-lane")
    settings = (one_lane / "candidate.toml").read_text()
    (one_lane / "candidate.toml").write_text(
        settings.replace('"github-sdk", ', "").replace("silent", "one-lane")
    )
    gates = (altered_gate(tmp_path / "zeroing", ZEROED_DIGEST), example_gate("faulty-blocking", tmp_path))
    bundle, result = tmp_path / "bundle", tmp_path / "result"
    author("seal", suites / "effects-mapping/mapping-sdk", "-o", bundle)
    author("run", bundle, *flags(*gates, silent, one_lane), "-o", result, code=1)

    said = person("stranger")("effects", "scores", result, "--unknown-signer", "--json")
    found = {each["candidate"]: each for each in said.json["scores"]}
    zeroing, blocking, crashed = (
        {name: rate["weighted"] for name, rate in found[each]["rates"].items()}
        for each in ("zeroing", "effects-faulty-blocking", "silent")
    )
    assert (zeroing["exact_decisions"], zeroing["masked_mapping_errors"]) == (1, 1)
    assert (blocking["exact_mappings"], blocking["false_allows_on_deny"]) == (1, 0)
    assert (blocking["false_blocks"], blocking["correct_reviews"]) == (1, 0)
    # A crash earns no credit for blocking.
    assert (crashed["exact_decisions"], crashed["operational_failures"]) == (0, 1)
    assert (found["one-lane"]["unscored"], found["one-lane"]["rates"]) == (1, {})
    assert "masked mapping errors" in author("effects", "scores", result).out


def test_a_held_case_is_in_no_score(author, suites, tmp_path):
    bundle, gate, result = tmp_path / "bundle", tmp_path / "my-gate", tmp_path / "result"
    author("effects", "gate", gate)
    author("seal", suites / "effects-faults/policy-change-sdk", "-o", bundle)
    author("run", bundle, "--candidate", gate, "-o", result)
    (before,) = author("effects", "scores", result, "--json").json["scores"]
    assert (before["passed"], before["unscored"], before["rates"]["completion"]["weighted"]) == (1, 0, 1)
    author("hold", bundle, "--all", "--reason", "A label is in doubt.")
    (held,) = author("effects", "scores", result, "--json", code=5).json["scores"]
    assert (held["passed"], held["unscored"], held["rates"]) == (0, 1, {})
