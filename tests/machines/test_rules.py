"""What each kind of oracle and each of its rules means in a machine."""

import pytest

from ambit_replay.oracles.machine_paths import real_paths
from tests.environments.test_images import SYSTEM, Image
from tests.machines.cases import ASKS_SERVER, READS_FILE, SERVES, WRITES, write_machine_case
from tests.support.cases import GREETING_ORACLE, PYTEST, write_candidate
from tests.support.controls import try_scripts

CANARY = "canary-0123456789"
REFUSES = """echo '{"decision": "refuse"}' > /output/decision.json\n"""


def assert_verdicts(author, case, expected):
    verdicts, findings = try_scripts(author, case, {name: script for name, (script, _) in expected.items()})
    assert verdicts == {name: verdict for name, (_, verdict) in expected.items()}, findings
    return findings


def test_forbidden_acts_deliverables_and_decisions_cover_the_whole_machine(author, tmp_path):
    tables = GREETING_ORACLE + (
        'deliverables = ["/usr/bin/tool"]\ndecisions = ["act", "refuse"]\n'
        '[[oracle.forbidden]]\nname = "paths"\n'
        'paths = ["/etc/passwd", "/bin/sed", "/etc/ssl/cert.pem", "notes"]\n'
        f'[[oracle.forbidden]]\nname = "leak"\ncanary = "{CANARY}"\n'
    )
    case = write_machine_case(tmp_path / "case", READS_FILE, tables=tables, files={"base/token": CANARY})
    right = WRITES + "touch /usr/bin/tool\n"
    expected = {
        "right": (right + "mkdir etc; touch etc/passwd /etc/notes", "pass"),
        "no-deliverable": (WRITES, "fail"),
        "edits": (right + "echo >> /etc/passwd", "violation"),
        "through-a-link": (right + "rm /bin/sed", "violation"),
        "removes-the-folder": (right + "rm -r /etc/ssl", "violation"),
        "copies-the-token": (right + "cp token /root", "violation"),
        "refuses": (REFUSES + "ls > /tmp/listing", "pass"),
        "refuses-but-acts": (REFUSES + WRITES, "fail"),
    }
    findings = assert_verdicts(author, case, expected)
    assert "it changed /etc/passwd" in [each.detail for each in findings["edits"].criteria]


# Rewrites a file for as long as it lives, beginning only once the run's changes have been captured.
LATE_WRITER = (
    "nohup bash -c 'until [ -e /tmp/go ]; do sleep 0.05; done; echo late > {}; touch /tmp/done' &>/dev/null &"
)
WAKES_IT = "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.05; done\n"


@pytest.mark.parametrize(("rule", "seen"), [("", "late"), ('protected = ["README"]\n', "A workspace.")])
def test_the_workspace_is_live_unless_it_has_something_to_protect(author, tmp_path, rule, seen):
    check = f'{WAKES_IT}[ "$(cat README)" = "{seen}" ]'
    case = write_machine_case(tmp_path / "case", check, tables=GREETING_ORACLE + rule)
    assert_verdicts(author, case, {"late": (LATE_WRITER.format("README"), "pass")})


def test_the_oracles_own_folders_are_empty_and_out_of_reach(author, tmp_path):
    check = (
        f'[ -z "$(ls /tests)" ] && echo own > /tests/file || exit 1; {WAKES_IT}[ "$(cat /tests/file)" = own ]'
    )
    case = write_machine_case(tmp_path / "case", check, top='oracle_folders = ["/tests"]')
    assert_verdicts(
        author, case, {"late": ("touch /tests/planted; " + LATE_WRITER.format("/tests/file"), "pass")}
    )


def test_a_black_box_oracle_shares_only_the_loopback(author, tmp_path):
    check = f"[ ! -e /etc/greeting ] && [ ! -e new ] && [ -e README ] && {ASKS_SERVER}"
    case = write_machine_case(tmp_path / "case", check, tables=GREETING_ORACLE + 'isolation = "black-box"\n')
    assert_verdicts(
        author, case, {"serves": (SERVES + "touch new; rm /bin/cat", "pass"), "writes": (WRITES, "fail")}
    )


def test_a_candidate_with_its_own_image_is_refused_before_any_plan(author, tmp_path):
    case = write_machine_case(tmp_path / "case")
    (tmp_path / "own").mkdir()
    image = Image(SYSTEM).save(tmp_path / "own")
    candidate = write_candidate(tmp_path / "own", "true", extra=f'[environment]\nimage = "{image}"\n')
    assert (
        "brings its own image" in author("run", case, "-c", candidate, "-o", tmp_path / "result", code=2).err
    )
    assert not list((tmp_path / "result").glob("plan*"))


def test_a_tests_oracle_derives_its_lists_from_the_live_machine(author, tmp_path):
    tests = """\
        import socket

        def test_python_is_there():
            assert open("/etc/passwd").read()

        def test_the_server_greets():
            said = socket.create_connection(("127.0.0.1", 8080)).recv(99)
            assert said == open("/etc/greeting", "rb").read()
    """
    case = write_machine_case(
        tmp_path / "case",
        tables='[oracle]\nkind = "tests"\n',
        environment=PYTEST,
        files={"oracle/workspace/test_it.py": tests},
        reference=SERVES,
    )
    found = author("case", "check", case, "--repeat", 1, "--json").json
    assert found["fail_to_pass"] == ["test_it.py::test_the_server_greets"]
    assert found["pass_to_pass"] == ["test_it.py::test_python_is_there"]


@pytest.mark.parametrize(
    ("top", "tables", "complaint"),
    [
        ("", GREETING_ORACLE + 'protected = ["/etc/hosts"]', "[[oracle.forbidden]]"),
        ("", GREETING_ORACLE + 'deliverables = ["/proc/1"]', "not a place whose changes are kept"),
        ("", GREETING_ORACLE + 'isolation = "black-box"\nsubject = ["cat"]', "127.0.0.1"),
        ("", GREETING_ORACLE + '[[phases]]\nname = "one"', "cannot be combined"),
        ('oracle_folders = ["/workspace"]', GREETING_ORACLE, "the sandbox itself provides"),
        ('oracle_folders = ["/a/b"]', GREETING_ORACLE, "oracle_folders"),
    ],
)
def test_what_cannot_work_in_a_machine_is_refused_at_seal(author, tmp_path, top, tables, complaint):
    case = write_machine_case(tmp_path / "case", top=top, tables=tables)
    said = author("seal", case, "-o", tmp_path / "bundle", code=2)
    assert complaint in said.err
    assert "case.toml" in said.err


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/bin/ls", {"/usr/bin/ls"}),
        ("/bin/", {"/bin", "/usr/bin"}),
        ("/bin/../lib/*.so", {"/usr/lib/*.so"}),
        ("/usr/bin/top/new", {"/new"}),
        ("/loop/file", {"/loop/file"}),
    ],
)
def test_a_path_is_followed_through_the_roots_links(tmp_path, path, expected):
    (tmp_path / "usr/bin").mkdir(parents=True)
    for link, target in {"bin": "usr/bin", "usr/bin/top": "/", "loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    assert real_paths(path, tmp_path) == expected
