"""Services and phases in general, as docs/reference/services.md gives them."""

import dataclasses
import re
import sys
import threading
import types
import urllib.request
from importlib.metadata import EntryPoint

import pytest

from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.services import registry, run_state
from tests.effects.bench import hosting, runs_in
from tests.models.callers import replayed, run_live, write_caller
from tests.support.cases import GREETING_ORACLE, GREETS, candidate_flags, write_candidate, write_case
from tests.support.kills import late_kills
from tests.support.model_server import ModelServer, Say, stall
from tests.support.programs import PROJECT

PUBLIC = 'exposure = "public"'
NOTICE = '[[services]]\nname = "notice"\nkind = "document"\nsettings = { text = "first" }\n'
# Bash alone, which starts faster than Python.
READ = """
get() { exec 3<>"/dev/tcp/127.0.0.1/${NOTICE_URL##*:}"
        printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; tail -n 1 <&3; }
"""


def phases(*tables):
    return "".join(f'[[phases]]\nname = "p{number}"\n{table}\n' for number, table in enumerate(tables))


def run_one(author, tmp_path, tables, script, *more, code=0, **options):
    case = write_case(tmp_path / "case", top=PUBLIC, tables=tables + GREETING_ORACLE)
    candidate = write_candidate(tmp_path / "candidate", script, **options)
    author("run", case, "--candidate", candidate, "-o", tmp_path / "result", *more, code=code)
    (run,) = runs_in(tmp_path / "result", author).values()
    return run


def test_a_killed_candidate_restarts_with_its_files_and_the_journal_is_evidence(author, tmp_path):
    cues = """cues = [
        { at = "notice.read", when = "after", do = "notice.set", with = { text = "second" } },
        { at = "notice.read", nth = 2, do = "kill" },
    ]"""
    script = f"""{READ}
        if [ "$1" != again ]; then
            rm README; touch /tmp/gone; get > /output/kept; echo before; get; echo unreachable
        else
            echo $(cat /output/kept) $(get) $(ls /tmp /workspace); {GREETS}
        fi"""
    run = run_one(author, tmp_path, NOTICE + phases(cues, 'arguments = ["again"]'), script)
    assert run.stdout == b"before\nfirst second /tmp: /workspace:\n"
    assert [phase.ending for phase in run.evidence.phases] == ["killed", "exited"]
    assert [(each.phase, each.event, each.fault) for each in run.journal] == [
        ("p0", "read", None),
        ("p0", "cue", None),
        ("p0", "read", "kill"),
        ("p1", "read", None),
    ]
    journal = tmp_path / "result/blobs/sha256" / to_hex(run.evidence.journals["notice"].digest)
    journal.write_bytes(journal.read_bytes().replace(b"kill", b"fail"))
    assert "journal of notice" in author("verify", tmp_path / "result", code=3).err


def test_a_command_oracle_reads_the_journal(author, sandbox_name, tmp_path):
    check = "mapfile entries < /oracle/journal.jsonl || exit 2; exit $(( ${#entries[@]} != 1 ))"
    oracle = f'[oracle]\nkind = "command"\ncommand = ["bash", "-c", "{check}"]\n'
    case = write_case(tmp_path / "case", top=PUBLIC, tables=NOTICE + oracle)
    candidates = candidate_flags(tmp_path, {"once": READ + "get", "twice": READ + "get; get"})
    run = ("run", case, *candidates, "-o", tmp_path / "result", "--sandbox", sandbox_name, "--json")
    assert author(*run, code=1).states == {"once": "valid_task_success", "twice": "valid_task_failure"}


def test_a_copy_that_fails_ends_the_run(author, tmp_path):
    script = f"{GREETS}; mkdir won 2>/dev/null || exit 3; echo once"
    run = run_one(author, tmp_path, phases("copies = 2", ""), script, code=1)
    assert ([phase.exit_code for phase in run.evidence.phases], run.stdout) == ([3], b"once\n")


def test_phases_share_one_budget(author, tmp_path):
    tables = '[budget]\noutput = 100\non_limit = "fail"\n' + phases("", "", "")
    run = run_one(author, tmp_path, tables, f"{GREETS}; printf %60s", code=1)
    assert ([phase.ending for phase in run.evidence.phases], len(run.stdout)) == (["exited", "limit"], 100)


def test_output_that_is_cut_keeps_the_first_phases_start_and_the_last_ones_end(author, tmp_path):
    tables = "[budget]\noutput = 300\n" + phases("", "", "")
    run = run_one(author, tmp_path, tables, f"{GREETS}; printf 'start%400s' end")
    assert [phase.ending for phase in run.evidence.phases] == ["exited"] * 3
    assert (run.stdout[:5], len(run.stdout), run.stdout[-3:]) == (b"start", 300, b"end")


def test_filling_the_journal_stops_the_candidate(author, tmp_path, monkeypatch):
    monkeypatch.setattr(run_state, "MAX_JOURNAL_ENTRIES", 3)
    with late_kills():
        run = run_one(author, tmp_path, NOTICE, f"{READ}{GREETS}; while :; do get; done")
    assert (run.state, len(run.journal), run.stdout) == ("valid_task_success", 4, b"first" * 3)


def test_no_service_answers_a_run_that_is_being_stopped():
    stop = threading.Event()
    with hosting({"name": "notice", "kind": "document", "settings": {"text": "first"}}, stop=stop) as hosted:
        with urllib.request.urlopen(hosted.urls["notice"]) as answer:
            assert answer.read() == b"first"
        stop.set()
        with pytest.raises(TimeoutError):
            urllib.request.urlopen(hosted.urls["notice"], timeout=0.2)
        assert len(hosted.events("read")) == 1


def test_a_replay_names_where_the_journals_differ(author, tmp_path):
    script = "import os, urllib.request as web\n"
    script += "open('greeting.txt', 'w').write('hello')\n"
    script += (
        "web.urlopen(os.environ['CALLER_URL'] + '/answers', b'{\"%s\": 1}' % os.urandom(8).hex().encode())"
    )
    caller = '[[services]]\nname = "caller"\nkind = "caller"\nsettings = { requests = [] }\n'
    run_one(author, tmp_path, caller, script, language="python")
    said = author("replay", tmp_path / "result", "-o", tmp_path / "replay", "--json")
    assert said.json["outcome"] == "equivalent"
    assert "the journals differ at entry 0: caller.answer has other data" in said.out


def test_one_tape_and_one_model_budget_span_a_kill(author, tmp_path):
    tables = NOTICE + phases('cues = [{ at = "notice.read", do = "kill" }]', "", "")
    case = write_case(tmp_path / "case", top=PUBLIC, tables=tables + GREETING_ORACLE)
    script = 'import urllib.request; greet(ask("Hi")); urllib.request.urlopen(os.environ["NOTICE_URL"])'
    caller = write_caller(tmp_path / "caller", script)
    with ModelServer([Say("hello")] * 4) as server:
        run_live(author, server, case, caller, tmp_path / "result")
        run_live(author, server, case, caller, tmp_path / "short", "--budget", "model_calls=1", code=1)
    report = replayed(author, tmp_path / "result")
    assert (report["outcome"], report["tape"]) == ("identical", "exact")
    (short,) = runs_in(tmp_path / "short", author).values()
    assert (short.evidence.phases[0].ending, len(short.evidence.phases)) == ("killed", 2)
    assert short.evidence.phases[1].ending == "stopped"


def test_a_phase_that_timed_out_in_a_call_ends_alike_on_replay(author, tmp_path):
    tables = NOTICE + phases('cues = [{ at = "notice.read", do = "kill" }]', "")
    case = write_case(tmp_path / "case", top=PUBLIC, tables=tables + GREETING_ORACLE)
    caller = write_caller(tmp_path / "caller", 'ask("Hi"); urllib.request.urlopen(os.environ["NOTICE_URL"])')
    with ModelServer([Say("hello"), stall()]) as server:
        run_live(author, server, case, caller, tmp_path / "result", "--budget", "seconds=5", code=1)
    report = replayed(author, tmp_path / "result")
    assert (report["outcome"], report["runs"][0]["attested_timeout"]) == ("identical", True)
    (run,) = runs_in(tmp_path / "result", author).values()
    assert [phase.ending for phase in run.evidence.phases] == ["killed", "limit"]


def test_no_phase_follows_one_that_spent_the_model_budget_and_exited_before_the_kill(
    author, tmp_path, monkeypatch
):
    run_job = CaseSetup.run

    def outrun_the_kill(stage, job):
        outcome = run_job(stage, dataclasses.replace(job, stop=None))
        assert not job.ports or job.stop.wait(60)
        return outcome

    monkeypatch.setattr(CaseSetup, "run", outrun_the_kill)
    tables = "[budget]\nseconds = 60\n" + phases("", "") + GREETING_ORACLE
    case = write_case(tmp_path / "case", top=PUBLIC, tables=tables)
    # It leaves as soon as the stream opens.
    script = """
        body = {"model": "small", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
    """
    caller = write_caller(tmp_path / "caller", script)
    with ModelServer([Say("hello")]) as server:
        run_live(author, server, case, caller, tmp_path / "result", "--budget", "model_tokens=1", code=1)
    (run,) = runs_in(tmp_path / "result", author).values()
    assert [(phase.ending, phase.exit_code) for phase in run.evidence.phases] == [("exited", 0)]


def test_a_killed_phase_keeps_only_the_candidates_own_standard_error(author, tmp_path):
    helper = '[[processes]]\nname = "helper"\ncommand = ["sleep", "600"]\nready = ["true"]\n'
    tables = helper + NOTICE + phases('cues = [{ at = "notice.read", do = "kill" }]')
    run = run_one(author, tmp_path, tables, f"{READ}{GREETS}; printf own >&2; get")
    assert run.evidence.products.stderr.size == len("own")


def test_the_service_in_the_manual_works(author, tmp_path, monkeypatch):
    manual = (PROJECT / "docs/reference/services.md").read_text().partition("## Adding a service")[2]
    blocks = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)
    module = types.ModuleType("my_services")
    monkeypatch.setitem(sys.modules, "my_services", module)
    exec(blocks[0], module.__dict__)
    monkeypatch.setitem(registry._installed(), "till", EntryPoint("till", "my_services:Till", "services"))
    script = """
        import os, urllib.request
        open("greeting.txt", "w").write("hello")
        for _ in range(2):
            try:
                print(urllib.request.urlopen(os.environ["TILL_URL"] + "/pay", b"").read().decode())
            except OSError:
                print("lost")
    """
    run = run_one(author, tmp_path, blocks[2], script, language="python")
    assert run.stdout == b'lost\n{"balance": 8}\n'
    assert [(each.data, each.fault) for each in run.journal] == [
        ({"balance": 9}, "disconnect"),
        ({"balance": 8}, None),
    ]


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        (NOTICE.replace("document", "documnet"), "Did you mean `document`?"),
        (NOTICE.replace("text", "txet"), "services.notice.settings.txet"),
        (NOTICE * 2, "two services are named notice"),
        (NOTICE + phases('cues = [{ at = "notice.raed", do = "kill" }]'), "unknown operation `notice.raed`"),
        (NOTICE + phases('cues = [{ at = "notice.read", do = "kil" }]'), "Did you mean `kill`?"),
        (NOTICE + phases('cues = [{ at = "notice.read", do = "notice.set" }]'), "with.text` is missing"),
        (phases('cues = [{ at = "notice.read", do = "kill" }]'), "has no service"),
        (
            '[[services]]\nname = "c"\nkind = "caller"\nsettings.requests = [{ id = "a", body = {} }]\n'
            + phases(""),
            "must name its phase",
        ),
    ],
    ids=range(8),
)
def test_a_slip_in_the_script_is_found_when_the_case_is_read(author, tmp_path, tables, complaint):
    case = write_case(tmp_path / "case", tables=tables + GREETING_ORACLE)
    said = author("seal", case, "-o", tmp_path / "bundle", code=2)
    assert "case.toml" in said.err
    assert complaint in said.err
