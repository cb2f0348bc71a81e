import json

import pytest

from ambit_replay.gateway.http import CandidateRequest
from ambit_replay.gateway.replay.matching import compare, describe_difference
from tests.gateway.bench import CHAT, request


def incoming(body, **options):
    return CandidateRequest("POST", CHAT, {}, json.dumps(body, **options))


WRAPPINGS = {
    "bare": lambda text: f"Output:\n{text}\nEnd.",
    "in JSON": lambda text: json.dumps({"returncode": 0, "output": f"Output:\n{text}\nEnd."}, indent=2),
}
VOLATILE = [
    ("duration", "===== 3 passed in 9.98s ======", "===== 3 passed in 10.02s ====="),
    ("duration", "1 failed in 59.10s", "1 failed in 61.00s (0:01:01)"),
    ("duration", "Ran 4 tests in 0.001s", "Ran 4 tests in 0.012s"),
    ("duration", "real\t0m0.004s", "real\t0m1.120s"),
    (
        "duration",
        "0.49user 0.09system 0:00.96elapsed 60%CPU (0avgtext+0avgdata 37408maxresident)k",
        "0.45user 0.00system 0:00.53elapsed 85%CPU (0avgtext+0avgdata 37548maxresident)k",
    ),
    (
        "duration",
        "8inputs+5outputs (2major+70minor)pagefaults 0swaps",
        "0inputs+3outputs (0major+71minor)pagefaults 0swaps",
    ),
    ("duration", "Wall time: 0 seconds", "Wall time: 0.1 seconds"),
    ("identifier", "Chunk ID: 51e7a9", "Chunk ID: 607ae6"),
    (
        "listing",
        "drwxr-xr-x 18 root    root    4096 Dec 25 09:05 ..",
        "drwxr-xr-x 1 sandbox sandbox 280 Jan  1  2000 ..",
    ),
    ("duration", "ok 1 (12 ms)", "ok 1 (7 ms)"),
    (
        "system",
        "Linux 6.8.0-45-generic #45-Ubuntu SMP PREEMPT_DYNAMIC Fri Aug 30 12:02:04 UTC 2024 x86_64",
        "Linux 5.15.167.4-microsoft-standard-WSL2 #1 SMP Tue Nov 5 00:21:55 UTC 2024 x86_64",
    ),
    (
        "system",
        "Linux sandbox 6.1.0 #1 SMP x86_64 GNU/Linux",
        "Linux sandbox 6.9.1-a #2 SMP x86_64 GNU/Linux",
    ),
    ("system", "Linux-6.1.0-9-amd64-x86_64-with-glibc2.36", "Linux-6.8.0-x86_64-with-glibc2.36"),
    ("name", "/tmp/tmpa1b2c3_d/x.py", "/tmp/tmpzzzzzzzz/x.py"),
    ("name", "/tmp/tmp.AbCdEf0123", "/tmp/tmp.9876zYxWvU"),
    ("name", "/tmp/pip-build-k2j4h5g6/a", "/tmp/pip-build-aaaabbbb/a"),
    ("name", "/tmp/pytest-of-sandbox/pytest-0/t0", "/tmp/pytest-of-sandbox/pytest-12/t0"),
    ("time", "2026-01-02T03:04:05.678Z started", "2027-11-12T13:14:15Z started"),
    ("time", "Fri Dec 25 08:10:46 UTC 2026", "Sat Jan  2 18:00:00 UTC 2027"),
    ("time", "Today's date is 2026-01-02.", "Today's date is 2026-03-04."),
    ("time", "now=1767225600.25", "now=1798761600.5"),
    ("time", "-rw-r--r-- 1 a a   12 Dec 25 08:10 x.py", "-rw-r--r-- 1 a a 12 Jan  2 09:11 x.py"),
    ("listing", "drwxr-xr-x 2 a a 4096 Jan  1  1970 src", "drwxr-xr-x 3 a a   60 Jan  1  1970 src"),
    ("identifier", "<Thing object at 0x7f3a2b1c0d90>", "<Thing object at 0x7fe1aa0bb010>"),
    ("identifier", "123e4567-e89b-12d3-a456-426614174000", "00000000-1111-4222-8333-444444444444"),
    ("order", "./a/x.py\n./b/y.py", "./b/y.py\n./a/x.py"),
]
REAL = [
    ("===== 3 passed in 0.12s =====", "===== 2 passed in 0.12s ====="),
    ("1 passed in 0.12s", "1 failed in 0.13s"),
    ("assert 0.12 == 1", "assert 0.13 == 1"),
    ("timeout = 30s", "timeout = 60s"),
    ("released 2025-01-17", "released 2025-01-18"),
    ("Python 3.12.1", "Python 3.12.2"),
    ("Linux 6.1.0 #1 SMP x86_64", "Linux 6.1.0 #1 SMP aarch64"),
    ("/tmp/solution.py", "/tmp/original.py"),
    ("mask = 0xff00ff00", "mask = 0xff00ff01"),
    ("-rw-r--r-- 1 a a 12 Dec 25 08:10 x.py", "-rw-r--r-- 1 a a 13 Dec 25 08:10 x.py"),
    ("    return x", "        return x"),
    ("a = 1\nb = a", "b = a\na = 1"),
    ("src/a.py:one\nsrc/a.py:two", "src/a.py:two\nsrc/a.py:one"),
    ("Title\n=====", "Title\n===="),
    ("took 0.1s", "took 12:00:00"),
    ("ok", "ok\nand more"),
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(("kind", "recorded", "replayed"), VOLATILE)
def test_what_is_volatile_is_borne_and_noted(wrapping, kind, recorded, replayed):
    changes = compare(*(incoming(request(WRAPPINGS[wrapping](text))) for text in (recorded, replayed)))
    (change,) = [change for change in changes if change.kind != "padding"]
    assert (change.kind, change.place.removesuffix(".output")) == (kind, "messages[0].content")
    assert change.recorded != change.replayed


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(("recorded", "replayed"), REAL)
def test_a_real_change_is_not_borne(wrapping, recorded, replayed):
    pair = [incoming(request(WRAPPINGS[wrapping](text))) for text in (recorded, replayed)]
    assert compare(*pair) is None
    assert "@@ messages[0].content" in describe_difference(*pair)


@pytest.mark.parametrize(
    "more", [{"model": "other"}, {"temperature": 1}, {"temperature": False}, {"seed": 1}]
)
def test_settings_must_be_the_same(more):
    assert compare(incoming(request(temperature=0)), incoming(request(temperature=0) | more)) is None


def test_respelt_json_and_bookkeeping_are_inexact():
    assert [change.kind for change in compare(incoming(request()), incoming(request(), indent=1))] == [
        "spelling"
    ]
    assert [change.place for change in compare(incoming(request(user="a")), incoming(request()))] == ["user"]


def test_parallel_tools_may_report_in_any_order_but_not_swap_results():
    def results(*pairs):
        return incoming(
            {"messages": [{"role": "tool", "tool_call_id": n, "content": text} for n, text in pairs]}
        )

    assert [change.kind for change in compare(results("ax", "by"), results("by", "ax"))] == ["order"]
    assert compare(results("ax", "by"), results("bx", "ay")) is None


def test_a_diff_starts_at_the_real_change_and_is_safe_to_print():
    lines = ["done in 0.10s", *(f"line {n}" for n in range(2000)), "x" * 900 + "old", "last"]
    changed = ["done in 0.20s", *lines[1:-2], "x" * 900 + "new\x1b[2J", "last"]
    diff = describe_difference(*(incoming(request("\n".join(side))) for side in (lines, changed)))
    assert diff.splitlines()[:8] == [
        "--- recorded",
        "+++ replayed",
        "@@ messages[0].content @@",
        "   line 1997",
        "   line 1998",
        "   line 1999",
        f"-...{'x' * 40}old",
        f"+...{'x' * 40}new\\x1b[2J",
    ]


def test_a_duration_given_as_a_number_is_borne_and_no_other_number_is():
    def reporting(listing, **metadata):
        return incoming(request(json.dumps({"output": listing, "metadata": metadata})))

    wide, narrow = "total 8\n-rw-r--r--  1 a a   13 x\n", "total 4\n-rw-r--r-- 1 a a 13 x\n"
    recorded = reporting(wide, exit_code=0, duration_seconds=0)
    changes = compare(recorded, reporting(narrow, exit_code=0, duration_seconds=0.7))
    assert {change.kind for change in changes} == {"listing", "duration"}
    assert compare(recorded, reporting(wide, exit_code=1, duration_seconds=0)) is None
