"""Which differences between a taped request and a replayed one are noise."""

import json
import time

import pytest

from ambit_replay.gateway.http import CandidateRequest
from ambit_replay.gateway.replay.comparison import Comparison
from ambit_replay.gateway.replay.names import RandomNames
from ambit_replay.gateway.replay.request import read_request


def as_user_message(command, output):
    return {"messages": [{"role": "assistant", "content": command}, {"role": "user", "content": output}]}


def as_chat(command, output):
    call = {"id": "a", "function": {"name": "bash", "arguments": json.dumps({"command": command})}}
    result = {"role": "tool", "tool_call_id": "a", "content": json.dumps({"status": 0, "output": output})}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}, result]}


def as_responses(command, output):
    call = {"type": "function_call", "call_id": "a", "arguments": json.dumps({"command": command})}
    return {"input": [call, {"type": "function_call_output", "call_id": "a", "output": output}]}


def as_anthropic(command, output):
    call = {"type": "tool_use", "id": "a", "input": {"command": command}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": output}]}
    return {"messages": [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]}


def as_gemini(command, output):
    call = {"functionCall": {"name": "bash", "args": {"command": command}}}
    result = {"functionResponse": {"name": "bash", "response": {"output": output}}}
    return {"contents": [{"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}]}


DIALECTS = [as_user_message, as_chat, as_responses, as_anthropic, as_gemini]


def conversation(body):
    text = body if isinstance(body, str) else json.dumps(body)
    return read_request(CandidateRequest("POST", "/", {}, text), holds_task=True)


def changes(recorded, replayed):
    return Comparison().changes(conversation(recorded), conversation(replayed))


def unexplained(recorded, replayed):
    return [change.recorded for _, change in changes(recorded, replayed) if change.kind == "unexplained"]


def with_the_present(text):
    return (
        time.strftime(text[1:].replace("%s", str(int(time.time()))), time.gmtime())
        if text[0] == "@"
        else text
    )


def cut(text):
    return f"{text[:200]}\n</head>\n{len(text) - 400} characters elided\n<tail>\n{text[-200:]}"


SOURCE = "".join(f"def {name}(value):\n    return {name}_of(value)\n" for name in dir(str))
# The command, the taped output and the replay's. After "@", the replay's is a format for the present time.
NOISE = [
    ("", f"256 SHA256:{'aB3+' * 10}xyz root (ECDSA)", f"256 SHA256:{'Z/9q' * 10}abc root (ECDSA)"),
    ("", "...+..+" * 9 + "*", ".+*" + "+" * 65),
    ("", 'ETag: "6b360de1-267"', 'ETag: "6b360ec4-267"'),
    ("", "===== 3 passed in 9.98s ======", "===== 3 passed in 10.02s ====="),
    ("", "== finished: 3 passed, in 9.98 seconds ===", "== finished: 3 passed, in 10.02 seconds =="),
    ("", "= finished: 3 passed, in 9.98 seconds =", " finished: 3 passed, in 100.02 seconds ="),
    ("", "  [Previous line repeated 3 more times]", "  [Previous line repeated 2 more times]"),
    ("", "    ask(fact)\n  [Previous line repeated 1 more time]\nKeyError", "    ask(fact)\nKeyError"),
    ("", "1 failed in 59.10s", "1 failed in 61.00s (0:01:01)"),
    ("", "real\t0m0.004s", "real\t0m1.120s"),
    ("", "Wall time: 0 seconds", "Wall time: 0.1 seconds"),
    ("", "0.02s call     t.py::test_a\n0.01s call     t.py::test_b", "0.03s call     t.py::test_c"),
    ("", "5000 loops, best of 5: 61 usec per loop", "10000 loops, best of 5: 28.3 usec per loop"),
    ("python -c 'print(timeit.timeit(f))'", "f: 0.0123456789", "f: 9.87654321e-05"),
    ("", "random seed:        81234567", "random seed:        991"),
    ("", "hash randomization: on (PYTHONHASHSEED=12)", "hash randomization: on (PYTHONHASHSEED=3456)"),
    ("", "Testing with up to 8 processes\nCloning test database for alias 'default'...", "Testing"),
    ("", "created: 8/8 workers", "created: 2/2 workers"),
    ("nproc", "16", "2"),
    ("getconf _NPROCESSORS_ONLN", "16", "2"),
    ("du -sh .", "48K\t.", "52K\t."),
    ("python -c 'print(\"got\", random.randint(1, 999))'", "got 12", "got 991"),
    ("python -c 'print(round(time.time() - start, 3))'", "0.123", "0.207"),
    ("git log --format=%ar", "1 second ago", "0 seconds ago"),
    ("df -hT .", "/dev/vda1 ext4 40G 12G 26G 32% /workspace", "overlay overlay 1.0G 4.0K 1.0G 1% /workspace"),
    ("", "(15 durations < 0.005s hidden.)", "(9 durations < 0.005s hidden.)"),
    ("", "   7    0.043    0.000 a.py:1(f)", "   7    0.026    0.001 a.py:1(f)"),
    ("", "up 9 min,  load average: 4.99, 2.51, 1.19", "up 2 days, 3:12,  load average: 0.10, 0.20, 0.30"),
    ("", "-rw-r--r-- 1 sandbox sandbox 12 Jan  1  2000 x", "-rw-r--r--  1 root    root   12 Jan  1  2000 x"),
    ("sleep 9 & echo started $!", "started 47", "started 112"),
    ("", "..s.F\n.E..  [100%]", ".F...\ns..E  [100%]"),
    ("", "tests/test_a.py .F.s [ 50%]", "tests/test_a.py s..F [ 50%]"),
    ("git log --oneline", "3f2a9c1 one", "7654321 one"),
    ("git stash pop", f"Dropped stash@{{0}} ({'3f2a' * 10})", f"Dropped stash@{{0}} ({'c481' * 10})"),
    ("", "root  12  0.0  0.1  4360 3200 ?  S  08:10  0:00 sleep 9",
     "sandbox 7 1.5 0.0 812 96 ? Rs 09:11 0:01 sleep 9"),
    ("", 'UID PID\nsandbox  1  0  0 05:32 ?  00:00:00 /bin/sh -c eval "$_gate"', "UID PID"),
    ("", "Device: 0,52\tInode: 8812        Links: 2", "Device: 254,1\tInode: 77   Links: 1"),
    ("", "Modify: 2025-01-02 03:04:05.123456789 +0000", "Modify: 2000-01-01 00:00:00.000000000 +0000"),
    ("", "/dev/vda1  40G  12G  26G  32% /workspace", "overlay  1.0G  4.0K  1.0G  1% /workspace"),
    ("", "100  1256  100  1256    0     0  11418      0 --:--:-- --:--:-- --:--:-- 11522",
     "100  1256  100  1256    0     0   612k      0 --:--:-- --:--:-- --:--:--  1226k"),
    ("", " 40%|████      | 4/10 [00:01<00:02,  3.10it/s]", " 70%|███████   | 7/10 [00:02<00:01,  3.52it/s]"),
    ("", "drwxr-xr-x 18 root root 4096 Dec 25 09:05 ..", "drwxr-xr-x 1 sandbox sandbox 280 Jan  1  2000 .."),
    ("", "-rw-r--r-- 1 a a   12 Dec 25 08:10 x.py", "-rw-r--r-- 1 a a 12 Jan  2 09:11 x.py"),
    ("", "140234567890128 <A object at 0x7f3a2b1c0d90>", "139871234560000 <A object at 0x7fe1aa0bb010>"),
    ("", "/tmp/tmpa1b2c3_d/x /tmp/pip-build-k2j4h5g6/a", "/tmp/tmpzzzzzzzz/x /tmp/pip-build-aaaabbbb/a"),
    ("", "Running with ID: bdhs0t79x.", "Running with ID: bkqmzzwpa."),
    ("", "2025-01-02T03:04:05.678Z started", "@%Y-%m-%dT%H:%M:%SZ started"),
    ("", "Fri Dec 25 08:10:46 UTC 2020", "@%a %b %e %H:%M:%S UTC %Y"),
    ("", "[08:10:46] now=1600000000", "@[%H:%M:%S] now=%s"),
    ("", "./a/x.py\n./b/y.py", "./b/y.py\n./a/x.py"),
    ("", "{'a', 'b', 'c'}", "{'c', 'a', 'b'}"),
    ("", "It timed out:\nstep 1\nstep 2\nstep 3\nst", "It timed out:\nstep 1"),
    ("timeout 5 pytest", "..........", "...."),
    ("", cut(f"seed 1\n{SOURCE}in 0.1s"), cut(f"seed 123456789\n{SOURCE}in 10.25s")),
    ("", cut(f"seed 123456789\n{SOURCE}in 10.25s"), cut(f"seed 1\n{SOURCE}in 0.1s")),
]  # fmt: skip
REAL = [
    ("", f"256 SHA256:{'aB3+' * 10}xyz root (RSA)", f"256 SHA256:{'Z/9q' * 10}abc root (ECDSA)"),
    ("", 'ETag: "see-parse-header"', 'ETag: "6b360ec4-267"'),
    ("", "===== 3 passed in 0.12s =====", "===== 2 passed in 0.12s ====="),
    ("", "== 3 passed in 9.98s ===", "== 2 passed in 10.02s =="),
    ("", "if a === b:", "if a == b:"),
    ("", "1 passed in 0.12s", "1 failed in 0.13s"),
    ("", "balance 1650000000", "balance 1599999999"),
    ("echo $RANDOM", "the answer is 42", "the answer is 41"),
    ("", "42", "41"),
    ("", "ok\nuse a heap (0.1s)\nuse a heap (0.2s)", "ok"),
    ("", "ok\n{use, a, heap}\n{heap, a, use}", "ok"),
    ("mktemp; cat notes", "the word is secret7", "the word is unknown"),
    ("sleep 9 & echo $!; cat notes", "the answer is 42", "the answer is 41"),
    ("", "0.8414709848078965", "0.9092974268256817"),
    ("", "timeout = 30s", "timeout = 60s"),
    ("", "port = 8080", "port = 9090"),
    ("", "expires 2020-01-17 10:00:00", "expires 2020-01-18 10:00:00"),
    ("", "Python 3.12.1", "Python 3.12.2"),
    ("", "Linux 6.1.0 #1 SMP use a heap x86_64", "Linux 6.1.0 #1 SMP x86_64"),
    ("", "/tmp/solution.py", "/tmp/original.py"),
    ("", "mask = 0xff00ff00", "mask = 0xff00ff01"),
    ("md5sum x", "3f2a9c1b" * 4, "c4815162" * 4),
    ("", "random seed: reversed", "random seed: 12345678"),
    ("", "-rw-r--r-- 1 a a 12 Dec 25 08:10 x.py", "-rw-r--r-- 1 a a 13 Dec 25 08:10 x.py"),
    ("", "root 12 0.0 0.1 4360 3200 ? S 08:10 0:00 use a heap",
     "root 12 0.0 0.1 4360 3200 ? S 08:10 0:00 sleep 9"),
    ("", "    return x", "        return x"),
    ("", "[3, 1, 2]", "[1, 2, 3]"),
    ("", ".....", "..F.."),
    ("", "ok\nok", "ok\nfailed"),
    ("", "./a.py\n./the_fix_is_in_b.py", "./a.py"),
    ("", "It timed out:\nstep 1\nstep 2\ntry a heap", "It timed out:\nstep 1"),
    ("", cut(f"seed 1\n{SOURCE}").replace("\n</head>", "\nuse a heap\n</head>"), cut(f"seed 123\n{SOURCE}")),
    ("", cut(f"seed 1\n{SOURCE}").replace("\n</head>", "\n42\n</head>"), cut(f"seed 2\n{SOURCE}")),
    ("", "seed 1\n3 passed\n9 lines omitted", "seed 22\n2 passed\n9 lines omitted"),
    ("", '{"a": "use a heap", "a": 1}', '{"a": 1}'),
]  # fmt: skip


@pytest.mark.parametrize(("command", "recorded", "replayed"), NOISE, ids=lambda text: text[:24])
def test_noise_is_noted_and_explained_in_every_dialect(command, recorded, replayed):
    for dialect in DIALECTS:
        pair = dialect(command, recorded), dialect(command, with_the_present(replayed))
        assert changes(*pair)
        assert unexplained(*pair) == [], dialect


@pytest.mark.parametrize(("command", "recorded", "replayed"), REAL, ids=lambda text: text[:24])
def test_a_real_difference_is_unexplained_in_every_dialect(command, recorded, replayed):
    for dialect in DIALECTS:
        assert unexplained(dialect(command, recorded), dialect(command, replayed)), dialect


@pytest.mark.parametrize(
    ("recorded", "replayed", "is_allowed"),
    [
        ("Today's date is 2020-01-02.", "@Today's date is %Y-%m-%d.", True),
        ("It is Monday, March 2, 2020.", "@It is %A, %B %d, %Y.", True),
        ("The current month is March 2020.", "@The current month is %B %Y.", True),
        ("OS Version: Linux 6.8.0-45-generic", "OS Version: Linux 5.15.167.4-microsoft-standard-WSL2", True),
        ("Linux-6.1.0-9-amd64-x86_64-with-glibc2.36", "Linux-6.8.0-x86_64-with-glibc2.36", True),
        (
            "Linux 6.8.0-45-generic #45-Ubuntu SMP PREEMPT_DYNAMIC Fri Aug 30 12:02:04 UTC 2024 x86_64",
            "Linux 6.1.0-18-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01) x86_64",
            True,
        ),
        ("Use seed 1.", "Use seed 2.", False),
        ("Finish in 0.5s.", "Finish in 1.5s.", False),
        ("First.\nSecond.", "Second.\nFirst.", False),
    ],
)
def test_a_prompt_varies_only_with_the_clock_and_the_host(recorded, replayed, is_allowed):
    for prompt in (
        lambda text: {"system": text},
        lambda text: {"messages": [{"role": "user", "content": text}]},
    ):
        assert (not unexplained(prompt(recorded), prompt(with_the_present(replayed)))) == is_allowed


@pytest.mark.parametrize(
    "more", [{"model": "other"}, {"temperature": 1}, {"seed": 1}, {"tools": [{"description": "A hint."}]}]
)
def test_settings_and_tools_must_be_the_taped_ones(more):
    assert unexplained({"temperature": 0} | more, {"temperature": 0})


def test_bookkeeping_and_the_order_of_tools_do_not_count():
    tools = [{"name": "a"}, {"name": "b"}]
    assert changes({"tools": tools, "user": "x"}, {"tools": tools[::-1], "metadata": {"id": 1}}) == []


def test_parallel_tools_may_report_in_any_order_but_not_swap_results():
    def results(*pairs):
        said = [{"role": "tool", "tool_call_id": name, "content": text} for name, text in pairs]
        return {"messages": [{"role": "assistant", "tool_calls": [{"id": "a"}, {"id": "b"}]}, *said]}

    assert changes(results("ay", "bz"), results("bz", "ay")) == []
    assert sorted(unexplained(results("ay", "bz"), results("by", "az"))) == ["y", "z"]


def logged(*pairs):
    comparison = Comparison()
    for number, pair in enumerate(pairs, 1):
        taped, replayed = map(conversation, pair)
        comparison.log(number, taped, comparison.changes(taped, replayed))
    return comparison


def test_a_long_line_is_quoted_where_it_leaves_the_replays():
    (first, _), _, _ = logged(({"system": "x" * 9000 + " Use a heap."}, {"system": "x" * 9000})).differences()
    assert "x Use a heap." in first.recorded
    assert len(first.recorded) < 2100


@pytest.mark.parametrize(
    ("command", "line", "count"),
    [
        ("make &", "make is done", 0),
        ("make", "make is done", 1),
        ("echo 'return a + b' >f &", "return a + b", 1),
    ],
)
def test_only_a_background_commands_output_may_come_in_another_turn(command, line, count):
    early = as_user_message(command, f"started\n{line}"), as_user_message(command, "started")
    late = as_user_message("ls", "f"), as_user_message("ls", f"f\n{line}")
    assert logged(early, late).differences()[2] == count


def test_a_name_that_was_paired_once_is_known_wherever_it_stands():
    said = "agentId: {0} (send to '{0}')\nRead {0} later."
    assert unexplained(*(as_chat("", said.format(name)) for name in ("ad4879b83aab", "a91c22f07e5d"))) == []


@pytest.mark.parametrize("piece", [".", "1", " ", "s", "/tmp/"])
def test_a_very_long_line_does_not_stall_the_comparison(piece):
    assert unexplained(*(as_user_message("", f"{piece * 5000}{end}") for end in ("a b", "a c")))


def test_a_request_too_deep_to_walk_is_still_compared():
    deep = '{"a":' * 900 + "%d" + "}" * 900
    assert unexplained(deep % 1, deep % 2)


def test_a_name_is_substituted_across_the_events_of_a_stream():
    names, event = RandomNames(), 'data: {"delta": {"partial_json": "%s"}}\n\n'
    names.learn("tmpab12cd34", "tmpzy98xw76")
    names.learn("4321", "98765")
    stream, _ = names.substitute(
        "".join(event % text for text in ("ls tmpab", "12c", "d34; kill -9 43", "21 4321; head -4321"))
    )
    pieces = [json.loads(line[6:])["delta"]["partial_json"] for line in stream.split("\n\n")[:-1]]
    assert "".join(pieces) == "ls tmpzy98xw76; kill -9 98765 98765; head -4321"


@pytest.mark.parametrize(
    ("command", "recorded", "replayed"),
    [
        ("mktemp -d /tmp/work.XXXXXX", "/tmp/work.aB3xYz", "/tmp/work.Qk9Lmn"),
        ("mktemp -d build.XXXXXXXX", "build.aB3xYzqq", "build.Qkplmnrr"),
        ("tempfile.mkdtemp(prefix='x_', dir='.')", "/workspace/x_k2j4h5g6", "/workspace/x_aa1abbbb"),
        ("print(uuid.uuid4().hex)", "3f2a9c1b" * 4, "c4815162" * 4),
        ("echo made b-$(openssl rand -hex 4)", "made b-3f2a9c1b", "made b-c4815162"),
    ],
)
def test_a_name_that_a_command_drew_is_substituted(command, recorded, replayed):
    comparison = logged([as_chat(command, output) for output in (recorded, replayed)])
    assert comparison.answer(2, f"ls {recorded}") == f"ls {replayed}"
    assert comparison.differences()[2] == 0


@pytest.mark.parametrize(("command", "count"), [("git log --oneline", 0), ("cat notes", 1)])
def test_the_command_is_known_when_the_provider_keeps_the_history(command, count):
    def continued(output):
        result = {"type": "function_call_output", "call_id": "a", "output": output}
        body = json.dumps({"previous_response_id": "r", "input": [result]})
        return read_request(CandidateRequest("POST", "/", {}, body))

    comparison, taped = Comparison(), continued("3f2a9c1 one")
    comparison.answer(1, json.dumps({"output": as_responses(command, "")["input"][:1]}))
    comparison.log(2, taped, comparison.changes(taped, continued("c481516 one")))
    assert comparison.differences()[2] == count


def test_an_abbreviated_commit_id_is_substituted_logged_and_accepted_in_the_history():
    comparison = logged([as_chat("git log", f"commit {part * 5}") for part in ("3f2a9c1b", "c4815162")])
    assert comparison.answer(2, "git show 3f2a9c1b3") == "git show c4815162c"
    assert [each.kind for each in comparison.differences()[0]] == ["name", "substituted"]
    later = (conversation(as_chat(f"git show {name}", "")) for name in ("3f2a9c1b3", "c4815162c"))
    assert not any(change.is_real for _, change in comparison.changes(*later))
