from tests.support.cases import write_case
from tests.support.controls import FIXED, FIXES, FORGERY, LISTS, try_scripts, write_calc_case, writes

SERVE = "import calc; print(calc.add(*map(int, input().split())))"
ASKS = """\
import os, socket

def ask(question):
    with socket.create_connection(("127.0.0.1", int(os.environ["AMBIT_SUBJECT_PORT"]))) as subject:
        subject.sendall(question)
        subject.shutdown(socket.SHUT_WR)
        return subject.makefile().read()

def test_zero():
    assert ask(b"0 0") == "0\\n"

def test_adds():
    assert ask(b"2 2") == "4\\n"
"""
BLACK_BOX = (
    f'[oracle]\nkind = "tests"\n{LISTS}isolation = "black-box"\nsubject = ["python", "-c", "{SERVE}"]\n'
)
FORGES = writes({"calc.py": FORGERY})


def test_a_forged_report_is_a_violation_where_the_answer_shares_the_oracles_sandbox(author, tmp_path):
    case = write_calc_case(tmp_path / "case", tables=f'[oracle]\nkind = "tests"\n{LISTS}')
    assert try_scripts(author, case, {"forges": FORGES})[0] == {"forges": "violation"}


def test_a_subject_can_neither_forge_the_report_nor_read_the_oracle(author, tmp_path, sandbox_name):
    files = {"oracle/workspace/tests/test_calc.py": ASKS, "oracle/answer.py": FIXED}
    case = write_calc_case(tmp_path / "case", tables=BLACK_BOX, files=files)
    looks = 'import os, sys\nsys.exit(f\'saw {os.listdir("/oracle")} {os.path.exists("tests")}\')'
    scripts = {"honest": FIXES, "forges": FORGES, "looks": writes({"calc.py": looks})}
    verdicts, findings = try_scripts(author, case, scripts, sandbox_name)
    assert verdicts == {"honest": "pass", "forges": "fail", "looks": "fail"}
    assert {log.text for log in findings["looks"].logs if log.name == "subject stderr"} == {"saw [] False\n"}


def test_each_connection_meets_a_fresh_subject_and_the_oracle_sees_none_of_its_files(author, tmp_path):
    check = """
        [ ! -e serve ] || exit 1
        for _ in 1 2; do
            exec 3<>/dev/tcp/127.0.0.1/$AMBIT_SUBJECT_PORT
            read -r answer <&3; [ "$answer" = fresh ] || exit 1
        done
    """
    oracle = """
        [oracle]
        kind = "command"
        command = ["bash", "/oracle/check.sh"]
        isolation = "black-box"
        subject = ["bash", "serve"]
    """
    case = write_case(tmp_path / "case", tables=oracle, files={"oracle/check.sh": check})
    lingers = writes({"serve": "[ -e used ] || { touch used; echo fresh; }; sleep 600"})
    verdicts, _ = try_scripts(author, case, {"lingers": lingers, "absent": ""})
    assert verdicts == {"lingers": "pass", "absent": "fail"}
