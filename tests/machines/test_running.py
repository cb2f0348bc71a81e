"""A machine case from `run` to `replay`, and all that shows a run."""

import json

import pytest

from tests.machines.cases import (
    ASKS_SERVER,
    IS_UP,
    READS_FILE,
    SERVES,
    WRITES,
    write_machine_case,
)
from tests.support.cases import GREETING_ORACLE, candidate_flags
from tests.support.controls import try_scripts
from tests.support.people import Person
from tests.support.results import Opened

KEY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
MAKES_KEYS = f"{KEY} -keyout /etc/site.key -out /etc/site.crt 2>/dev/null\n"
SCRIPTS = {
    "serves": SERVES + "mkdir -p /usr/lib/site; touch /usr/lib/site/plugin; chmod 640 /etc/greeting",
    "only-writes": WRITES,
    "logs-the-time": SERVES + "date +%N > /var/log/started; echo $RANDOM > /etc/a.pid",
    "makes-keys": MAKES_KEYS + SERVES,
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ran")
    author = Person(folder, "author")
    case = write_machine_case(folder / "case", READS_FILE.strip() + " && " + ASKS_SERVER)
    said = author("run", case, *candidate_flags(folder, SCRIPTS), "-o", folder / "result", "--json", code=1)
    return author, folder / "result", said


def test_the_oracle_reads_the_candidates_files_and_reaches_what_it_left_running(ran):
    assert ran[2].states == dict.fromkeys(SCRIPTS, "valid_task_success") | {
        "only-writes": "valid_task_failure"
    }


def test_a_machine_of_packages_has_the_usual_folders_and_finds_a_program_installed_there(author, tmp_path):
    case = write_machine_case(tmp_path / "case", '[ "$(greet)" = hello ] && ls /srv /var/lib /var/log')
    script = "echo 'echo hello' > /usr/local/bin/greet && chmod +x /usr/local/bin/greet"
    author("run", case, *candidate_flags(tmp_path, {"installs": script}), "-o", tmp_path / "result")


def test_show_and_the_report_give_the_changes_and_the_processes(ran, tmp_path):
    author, result, _ = ran
    shown = author("show", result, "--candidate", "serves").out
    for words in ("/etc/greeting (mode 640)", "+hello", "/usr/lib/site/plugin", "python /input/server.py"):
        assert words in shown
    assert "Left running" not in author("show", result, "--candidate", "only-writes").out
    author("report", result, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "/etc/greeting" in page
    assert "python /input/server.py" in page


def test_a_kit_replays_and_is_identical_only_if_logs_and_keys_are_too(ran, tmp_path):
    author, result, _ = ran
    author("export", result, "--thin", "-o", tmp_path / "kit")
    found = author("replay", tmp_path / "kit", "-o", tmp_path / "replay", "--json").json
    assert found["endorses"]
    assert {run["candidate"]: (run["outcome"], run["same_files"]) for run in found["runs"]} == {
        "serves": ("identical", True),
        "only-writes": ("identical", True),
        "logs-the-time": ("equivalent", True),
        "makes-keys": ("equivalent", False),
    }


def test_the_changes_are_verified_and_withheld_with_the_rest(ran, tmp_path):
    author, result, _ = ran
    records = Opened(result, author).records
    changes = {records.evidence(runs[-1]).products.machine.changes.blob for runs in records.attempts.values()}
    author("publish", result, tmp_path / "public")
    author("verify", tmp_path / "public")
    published = [path for path in (tmp_path / "public").rglob("*") if path.is_file()]
    assert not {blob.digest[7:] for blob in changes} & {path.name for path in published}
    assert not any(b"server.py" in path.read_bytes() for path in published)

    stored = next(result.rglob(changes.pop().digest[7:]))
    whole = stored.read_bytes()
    stored.unlink()
    try:
        assert "changes to the machine" in author("verify", result, code=3).err
    finally:
        stored.write_bytes(whole)


def test_the_candidate_is_root_in_its_home_and_the_oracle_sees_none_of_its_own_files(
    author, tmp_path, sandbox_name
):
    check = '[ "$(cat /root/who)" = "0 /root /workspace" ] && [ ! -e /candidate/main ] && [ -s /tmp/note ]'
    case = write_machine_case(tmp_path / "case", check + " && " + ASKS_SERVER)
    script = SERVES + 'echo "$(id -u) $HOME $PWD" > ~/who; echo kept > /tmp/note'
    assert try_scripts(author, case, {"root": script}, sandbox_name)[0] == {"root": "pass"}


def test_the_cases_processes_start_once_and_stay_for_the_oracle_unless_they_are_killed(author, tmp_path):
    process = {
        "name": '"server"',
        "command": json.dumps(["bash", "-c", "echo hello >> /etc/greeting; exec python /input/server.py"]),
        "ready": json.dumps(["bash", "-c", IS_UP]),
    }
    tables = (
        GREETING_ORACLE + "[[processes]]\n" + "".join(f"{key} = {value}\n" for key, value in process.items())
    )
    check = f"echo $(cat </dev/tcp/127.0.0.1/8080); [ -e /etc/done ] && {READS_FILE.strip()} && {ASKS_SERVER}"
    case = write_machine_case(tmp_path / "case", check, tables=tables)
    scripts = {"leaves-it": "touch /etc/done", "kills-it": "touch /etc/done; pkill -x python; sleep 0.2"}
    assert try_scripts(author, case, scripts)[0] == {"leaves-it": "pass", "kills-it": "fail"}
    author("case", "check", case, "--control", "nothing", "--keep", tmp_path / "kept")
    assert (tmp_path / "kept/logs/oracle-stdout.txt").read_text() == "hello\n"


def test_an_edit_to_an_installed_module_takes_effect_and_the_others_stay_compiled(author, tmp_path):
    shows = "python -v -c 'import json, shlex' &> /etc/said"
    check = "grep -q ^edited /etc/said && grep -q 'shlex.*pyc matches' /etc/said"
    script = f"""echo 'print("edited")' >> /opt/env/lib/python3.12/json/__init__.py; {shows}"""
    assert try_scripts(author, write_machine_case(tmp_path / "case", check), {"edits": script})[0] == {
        "edits": "pass"
    }


def test_a_server_outlives_a_candidate_that_runs_out_of_time(author, tmp_path):
    case = write_machine_case(tmp_path / "case", tables=GREETING_ORACLE + "[budget]\nseconds = 4\n")
    assert try_scripts(author, case, {"slow": SERVES + "sleep 60"})[0] == {"slow": "pass"}


def test_a_new_machine_case_passes_its_check_and_can_be_looked_into(author, tmp_path):
    case = tmp_path / "case"
    author("case", "new", case, "--scope", "machine")
    assert author("case", "check", case, "--repeat", 1, "--json").json["ok"]
    author("case", "check", case, "--control", "reference", "--keep", tmp_path / "kept")
    assert (tmp_path / "kept/machine/srv/site/greeting.txt").read_text() == "Hello, world\n"
    assert "http.server" in (tmp_path / "kept/running.txt").read_text()
    author("case", "shell", case, "--", "sh", "-c", "touch /etc/new && exit $((7 + $(id -u)))", code=7)
    as_oracle = ("case", "shell", case, "--as", "oracle", "--control")
    author(*as_oracle, "reference", "--", "bash", "-c", IS_UP)
    author(*as_oracle, "nothing", "--", "bash", "-c", IS_UP, code=1)
