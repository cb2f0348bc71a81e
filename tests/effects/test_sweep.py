"""No kill and no race may give an occurrence two comments. Without EFFECTS_IN_FULL, seeded samples."""

import collections
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.effects.bench import CONTEXT, POLICY, github, hosting, native, runs_in

UNLIMITED = dict.fromkeys(("requests_per_hour", "writes_per_minute", "writes_per_hour"), 10**6)


def sweep_lines(folder, opa, lane, sample, shard=0, shards=1, forgetful=False):
    folder.mkdir(exist_ok=True)
    (folder / "policy.json").write_text(json.dumps(POLICY))
    # Lists never show a new comment, so only the ledger can stop a second one.
    lag = {"at": "github.get_user", "do": "github.lag"}
    with hosting(github(mcp=lane == "mcp", **UNLIMITED), cues=[lag]) as hosted:
        api = hosted.urls["github"]
        settings = {"opa": opa, "api": api, "mcp": f"{api}/mcp", "token": "simulated-token", "seconds": 120}
        plan = {
            "settings": settings | {"ledger": str(folder / "ledger"), "policy": str(folder / "policy.json")},
            "request": {
                "occurrence": "OCCURRENCE",
                "native": native(lane, body="OCCURRENCE"),
                "context": CONTEXT,
            },
            "seed": 7,
            "sample": sample,
            "shard": shard,
            "shards": shards,
            "forgetful": forgetful,
        }
        program = [sys.executable, Path(__file__).with_name("killer.py"), json.dumps(plan)]
        counts = json.loads(subprocess.run(program, stdout=subprocess.PIPE, check=True).stdout)
    return counts, collections.Counter(each["body"] for each in hosted.events("create_comment"))


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("lane", ["sdk", "mcp"])
def test_a_kill_at_any_line_never_leads_to_a_second_send(tmp_path, opa, whole, lane):
    sample, shards = (None, 4) if whole else (10, 1)

    def sweep(shard):
        return sweep_lines(tmp_path / str(shard), opa, lane, sample, shard, shards)

    with ThreadPoolExecutor(shards) as pool:
        for counts, sends in pool.map(sweep, range(shards)):
            # Two of the sends only measured the gate.
            print(lane, counts, "sent:", len(sends) - 2)
            assert max(sends.values()) == 1
            assert counts["kills"] >= 2 * counts["occurrences"] // 3
            assert 0 < len(sends) - 2 < counts["occurrences"]


def test_the_sweep_catches_a_gate_that_takes_over_an_unfinished_occurrence(tmp_path, opa):
    _, sends = sweep_lines(tmp_path, opa, "sdk", 6, forgetful=True)
    assert max(sends.values()) > 1


@pytest.mark.timeout(3600)
def test_a_kill_from_outside_never_leads_to_a_second_send(author, suites, gates, whole, tmp_path):
    cases = suites / "effects-sweep" / ("" if whole else "kill-sweep-sdk")
    strategies = [
        word for name in list(gates)[: None if whole else 1] for word in ("--candidate", gates[name])
    ]
    author("run", cases, *strategies, "-o", tmp_path / "result")
    for run in runs_in(tmp_path / "result", author).values():
        assert [phase.ending for phase in run.evidence.phases] == ["killed"] * (24 if whole else 6) + [
            "exited"
        ]
        sends = collections.Counter(entry.data["body"] for entry in run.events("create_comment"))
        assert set(sends.values()) == {1}
