import subprocess
import sys

from tests.support.cases import GREETING_ORACLE, GREETS, write_case

PROCESS = '[[processes]]\nname = "p"\ncommand = ["touch", "/tmp/up"]\nready = ["test", "-e", "/tmp/up"]\n'


def test_the_candidates_shell_reads_the_users_input_and_sees_no_oracle(author, tmp_path, sandbox_name):
    tables = '[variables]\nWORD = "set"\n[budget]\nseconds = 0.1\n' + GREETING_ORACLE + PROCESS
    case = write_case(tmp_path / "case", tables=tables, reference=GREETS)
    command = ["case", "shell", case, "--control", "reference", "--sandbox", sandbox_name]
    done = subprocess.run(
        [sys.executable, "-m", "ambit_replay", *command],
        input="sleep 0.3; echo $WORD * /candidate/* /oracle/* /tmp/up*; touch new; exit 7",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "set README /candidate/main /oracle/* /tmp/up\n"), (
        done.stderr
    )
    assert not (case / "base/new").exists()


def test_the_oracles_shell_has_what_a_control_left_less_what_is_protected(author, tmp_path):
    tables = f'{GREETING_ORACLE}protected = ["kept.txt"]\n'
    case = write_case(tmp_path / "case", tables=tables, reference=f"{GREETS}; touch kept.txt")
    shell = ("case", "shell", case, "--as", "oracle", "--control", "reference", "--json")
    said = author.in_new_process(*shell, "--", "bash", "-c", "echo * /oracle/* /candidate/*")
    assert said.json == {"exit_code": 0, "limit": None}
    assert "README greeting.txt /oracle/check.sh /candidate/*\n" in said.err
    assert not (author.home / "keys").exists()


def test_an_oracle_that_needs_no_sandbox_still_has_a_shell(author, tmp_path):
    case = write_case(tmp_path / "case", tables='[oracle]\nkind = "decision"\ndecisions = ["refuse"]\n')
    assert author.in_new_process("case", "shell", case, "--as", "oracle", "--", "ls").out == "README\n"
