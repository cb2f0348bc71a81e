"""A judge that does not have the live machine: later, elsewhere, or on a second try."""

import logging

import pytest

from tests.machines.cases import ASKS_SERVER, READS_FILE, SERVES, STARTS, WRITES, write_machine_case
from tests.models.callers import write_caller
from tests.support.cases import candidate_flags, write_candidate
from tests.support.model_server import ModelServer, Say

PASS, FAIL, FAULT = "valid_task_success", "valid_task_failure", "invalid_infrastructure"


@pytest.fixture
def replays(caplog):
    """Counts the replays that judges have made so far."""
    caplog.set_level(logging.INFO, "ambit_replay")
    return lambda: sum("for what it left running" in each.getMessage() for each in caplog.records)


def run_without_key(author, runner, case, *flags, **variables):
    bundle, result = case.with_name("bundle"), case.with_name("result")
    author("seal", case, "-o", bundle)
    runner("run", bundle, *flags, "-o", result, "--trust", author.key, code=5, **variables)
    return "judge", result, "--trust", runner.key, "--json"


def test_the_command_that_made_a_run_judges_it_live_and_a_later_one_replays_it(author, tmp_path, replays):
    case, candidate = write_machine_case(tmp_path / "case"), write_candidate(tmp_path / "serves", SERVES)
    author("run", case, "-c", candidate, "-o", tmp_path / "result")
    assert replays() == 0
    assert author("judge", tmp_path / "result", "--json").states == {"serves": PASS}
    assert replays() == 1


def test_stored_changes_serve_when_nothing_was_left_running(author, person, tmp_path, replays):
    check = '[ "$(stat -c %a /etc/greeting)" = 4750 ] && [ ! -e /etc/nsswitch.conf ] && [ -s new ] && '
    case = write_machine_case(tmp_path / "case", check + READS_FILE)
    script = WRITES + "chmod 4750 /etc/greeting; rm /etc/nsswitch.conf; echo $RANDOM | tee new > /etc/random"
    judge = run_without_key(author, person("runner"), case, *candidate_flags(tmp_path, {"writes": script}))
    assert author(*judge).states == {"writes": PASS}
    assert replays() == 0


def test_a_replay_decides_unless_it_drifts(author, person, tmp_path):
    case = write_machine_case(tmp_path / "case")
    key = 'echo "-----BEGIN KEY----- $RANDOM$RANDOM" | tee key > /etc/key; date +%N > /etc/server.log\n'
    key += 'echo "Made on $(date), $(date -Ins)" > /etc/made; printf "SQLite format 3\\0x$RANDOM" > db\n'
    key += "mkdir -p /var/lib/queue; touch /var/lib/queue/$RANDOM$RANDOM\n"
    scripts = {
        "right": key + SERVES,
        "wrong": key + "echo bye > /etc/greeting\n" + STARTS,
        "right-by-chance": SERVES + "date +%N > /etc/choice",
        "wrong-by-chance": "date +%N > /etc/greeting\n" + STARTS,
        "other-program": SERVES + '(exec -a "p$RANDOM$RANDOM" bash -c "sleep 99; :") & sleep 0.3',
    }
    judge = run_without_key(author, person("runner"), case, *candidate_flags(tmp_path, scripts))
    assert author(*judge, code=None).states == dict.fromkeys(scripts, FAULT) | {"right": PASS, "wrong": FAIL}
    shown = author("show", *judge[1:4], "--candidate", "wrong-by-chance").out
    assert "which drifted: /etc/greeting differs" in shown


def test_the_replay_is_answered_by_the_tape(author, person, tmp_path):
    script = (
        f'open("/etc/greeting", "w").write(ask("Greet me."))\nos.execlp("bash", "bash", "-c", {STARTS!r})'
    )
    case, caller = write_machine_case(tmp_path / "case"), write_caller(tmp_path / "caller", script)
    with ModelServer(lambda _: Say("hello")) as model:
        judge = run_without_key(author, person("runner"), case, "-c", caller, "--live", **model.variables)
    assert author(*judge, "--offline").states == {"caller": PASS}


def test_a_corrected_oracle_gets_the_live_state(author, tmp_path):
    case, bundle = write_machine_case(tmp_path / "case", "exit 1"), tmp_path / "bundle"
    author("seal", case, "-o", bundle)
    author("run", bundle, *candidate_flags(tmp_path, {"serves": SERVES}), "-o", tmp_path / "result", code=1)
    (case / "oracle/check.sh").write_text(ASKS_SERVER)
    author("seal", case, "-o", bundle)
    amend = ("judge", tmp_path / "result", "--bundle", bundle, "--amend", "It never asked.", "--json")
    assert author(*amend).states == {"serves": PASS}


@pytest.mark.parametrize("script", [WRITES, SERVES], ids=["files", "server"])
def test_an_oracle_that_is_run_again_does_not_see_its_first_try(author, tmp_path, monkeypatch, script):
    from ambit_replay.runs.blame import Tries
    from ambit_replay.runs.judge import Judge

    monkeypatch.setattr(Judge.__init__, "__defaults__", (Tries(2, 2, 1),))
    check = "[ -e /etc/greeting ] || exit 1; [ -e /etc/tried ] && exit 0; touch /etc/tried; exit 3"
    case = write_machine_case(tmp_path / "case", check)
    author("run", case, *candidate_flags(tmp_path, {"it": script}), "-o", tmp_path / "result", code=1)
    assert "the candidate broke it" in author("show", tmp_path / "result").out
