"""A case's variables and processes, and dependencies that come by `prepare`."""

import base64
import hashlib
import json
import threading

from ambit_replay.formats.case import Process
from ambit_replay.sandbox.case_setup import CaseSetup
from tests.environments.helpers import serving, tar_of
from tests.support.cases import GREETING_ORACLE, GREETS, write_case, write_files
from tests.support.controls import try_scripts, writes
from tests.support.jobs import make_job, make_tree


def process(script, ready="[ -e /tmp/up ]", name="helper", seconds=120):
    command, test = (json.dumps(["bash", "-c", each]) for each in (script, ready))
    return f'[[processes]]\nname = "{name}"\ncommand = {command}\nready = {test}\nseconds = {seconds}\n'


def test_processes_start_in_order_and_afresh_in_each_sandbox(author, tmp_path, sandbox_name):
    tables = '[variables]\nWORD = "two  $words"\nLC_ALL = "xx_XX.UTF-8"\n' + GREETING_ORACLE
    tables += process('sleep 0.2; echo "$WORD" > /tmp/word; touch /tmp/up; exec sleep 600')
    tables += process("cp /tmp/word /tmp/next; (sleep 0.1; touch /tmp/too) &", "[ -e /tmp/too ]", "daemon")
    sees = """[ "$(cat /tmp/next)" = 'two  $words' ] && [ ! -e /tmp/used ]"""
    case = write_case(tmp_path / "case", tables=tables, files={"oracle/check.sh": sees})
    no_child = "import os\ntry: os.waitpid(-1, os.WNOHANG)\nexcept ChildProcessError: exit()\nexit(1)"
    script = f"{sees} || exit 1; touch /tmp/used; exec python -c '{no_child}'"
    assert try_scripts(author, case, {"sees": script}, sandbox_name)[0] == {"sees": "pass"}


def test_a_process_that_never_comes_up_is_an_infrastructure_failure(author, tmp_path):
    processes = {
        "dies": process("echo port is taken; exit 1"),
        "idles": process("sleep 600", seconds=1),
        "hangs-its-test": process("sleep 600", "sleep 600", seconds=1),
    }
    for name, table in processes.items():
        verdicts, findings = try_scripts(
            author, write_case(tmp_path / name, tables=GREETING_ORACLE + table), {"a": GREETS}
        )
        assert verdicts == {"a": "error"}
        log = "\nport is taken" if name == "dies" else ""
        assert findings["a"].summary == f"The process helper did not become ready. Its log ends:{log}"


def test_a_job_that_is_stopped_before_its_processes_are_ready_blames_none_of_them(sandbox, tools, tmp_path):
    stop, tree = threading.Event(), make_tree(tmp_path / "tree", {"README": b""})
    job = make_job(tools, ["true"], stop=stop)
    never_ready = Process(name="helper", command=["sleep", "600"], ready=["false"])
    stop.set()
    assert CaseSetup(sandbox, job.root, job.variables, [never_ready], tree, tree).run(job).ending == "stopped"


def test_a_candidate_cannot_make_its_failure_look_like_a_process_that_failed(author, tmp_path):
    tables = "[budget]\noutput = 4096\n" + GREETING_ORACLE + process("[ -e README ] && touch /tmp/up")
    scripts = {
        "imitates": "echo 'The process helper did not become ready.' >&2; exit 125",
        "truncates": ": > /dev/stderr; : > /proc/self/fd/2; exit 125",
        "floods": "head -c 99999 /dev/zero >&2; exit 125",
        "breaks-it-for-the-oracle": f"{GREETS}; rm README",
    }
    verdicts, _ = try_scripts(author, write_case(tmp_path / "case", tables=tables), scripts)
    assert verdicts == dict.fromkeys(scripts, "fail")


def test_a_case_that_needs_postgresql(author, tmp_path):
    tables = """
        [variables]
        PGDATA = "/tmp/postgres"
        PGHOST = "127.0.0.1"
        PGDATABASE = "postgres"

        [[processes]]
        name = "postgres"
        command = ["bash", "-c", "initdb --no-sync --auth=trust && exec postgres -F"]
        ready = ["pg_isready"]
        seconds = 120

        [oracle]
        kind = "command"
        command = ["bash", "/oracle/check.sh"]
        seconds = 180
    """
    check = """
        psql -v ON_ERROR_STOP=1 -f schema.sql || exit 1
        twice="insert into users values ('a'), ('a') on conflict do nothing returning email"
        [ "$(psql -Atq -c "$twice")" = a ]
    """
    files = {"base/schema.sql": "create table users (email text);\n", "oracle/check.sh": check}
    # The reference fills its own database, so the oracle's `create table` would fail if it got the same one.
    reference = writes({"schema.sql": "create table users (email text unique);"})
    reference += "psql -v ON_ERROR_STOP=1 -f schema.sql"
    environment = '[environment]\npackages = ["postgresql=17"]\n'
    case = write_case(
        tmp_path / "case", tables=tables, environment=environment, files=files, reference=reference
    )
    report = author("case", "check", case, "--repeat", 1, "--json").json
    assert [control["verdicts"] for control in report["controls"]] == [["fail"], ["pass"]]


def test_a_javascript_case_whose_dependency_comes_by_prepare(author, tmp_path):
    """npm is the real one. The registry is the test's own, and is gone before anything is run."""
    about = {"name": "shout", "version": "1.0.0"}
    code = b"module.exports = (text) => text.toUpperCase();\n"
    package = tar_of({"package/package.json": json.dumps(about).encode(), "package/index.js": code}, "gz")
    greet = 'module.exports = (name) => require("shout")(`{} ${{name}}`);\n'
    hidden = """
        const test = require("node:test"), assert = require("node:assert"), greet = require("../greet.js");
        test("greets", () => assert.equal(greet("ada"), "HELLO ADA"));
        test("shouts", () => assert.match(greet("ada"), /ADA/));
    """
    files = {
        "base/package.json": json.dumps(
            {"name": "greet", "version": "1.0.0", "dependencies": {"shout": "1"}}
        ),
        "base/greet.js": greet.format("helo"),
        "oracle/workspace/test/greet.js": hidden,
    }
    command = ["node", "--test", "--test-reporter=junit", "--test-reporter-destination=/verdict/node.xml"]
    oracle = f'[oracle]\nkind = "tests"\ncommand = {json.dumps(command)}\n'
    case, bundle = tmp_path / "case", tmp_path / "bundle"
    with serving(tmp_path / "registry") as address:
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
        release = {**about, "dist": {"tarball": f"{address}/shout.tgz", "integrity": integrity}}
        listing = {"name": "shout", "versions": {"1.0.0": release}, "time": {"1.0.0": "2024-01-01T00:00:00Z"}}
        write_files(tmp_path / "registry", {"shout.tgz": package, "shout": json.dumps(listing)})
        prepare = ["npm", "install", f"--registry={address}", "--no-audit", "--no-update-notifier"]
        environment = f'[environment]\npackages = ["nodejs=22"]\nprepare = {json.dumps(prepare)}\n'
        reference = writes({"greet.js": greet.format("hello")})
        write_case(case, tables=oracle, environment=environment, files=files, reference=reference)
        report = author("case", "check", case, "--repeat", 1, "--json").json
    assert (report["fail_to_pass"], report["pass_to_pass"]) == (["test::greets"], ["test::shouts"])
    author("seal", case, "-o", bundle, "--offline")
    run = ("run", bundle, "--candidate", case / "controls/reference", "-o", tmp_path / "result", "--offline")
    assert author(*run, "--json").states == {"reference": "valid_task_success"}
