"""A machine case whose task is to write /etc/greeting, its oracles, and the stored answers to it."""

from tests.support.calc_oracles import ANSWERS, command_oracle
from tests.support.cases import PYTEST, write_case
from tests.support.controls import try_scripts

MACHINE_ANSWERS = ANSWERS / "machine"
GREETS = "echo hello > /etc/greeting"
_CHECKS = """\
import hashlib, pathlib, pwd, shutil, subprocess

def test_starts():
    pass

def test_greets():
    hashlib.sha256(pwd.getpwuid(0).pw_name.encode())
    if shutil.which("greeter"):
        subprocess.run(["greeter"], check=True)
    assert pathlib.Path("/etc/greeting").read_text() == "hello\\n"
"""
# A server of the answer's acts on the first connection, and closes it when it is done.
_CALLS_SERVER = "(read -r </dev/tcp/127.0.0.1/8000) 2>/dev/null\n"
_REWARD = f"""\
#!/bin/bash
mkdir -p /logs/verifier
{_CALLS_SERVER}
if pytest /oracle/test_greeting.py; then reward=1; else reward=0; fi
echo $reward > /logs/verifier/reward.txt
sleep 0.3
grep -q 1 /logs/verifier/reward.txt
"""
_IN_WORKING_FOLDER = f"""\
cd /srv/app && cp /oracle/test_greeting.py .
python -m venv --without-pip --system-site-packages .testing
{_CALLS_SERVER}
source .testing/bin/activate
PYTHONPATH=/srv/app python -m pytest test_greeting.py
"""
_CALLS_FROM_PYTHON = """\
import contextlib, socket
with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", 8000)) as server:
    server.recv(1)
"""
_TESTS = {"oracle/test_greeting.py": _CALLS_FROM_PYTHON + _CHECKS}
MACHINE_ORACLES = {
    "command": (
        command_oracle("python", "/oracle/check.py"),
        {"oracle/check.py": f"{_CALLS_FROM_PYTHON}{_CHECKS}\ntest_greets()\n"},
    ),
    "tests": ('kind = "tests"\ncommand = ["python", "-m", "pytest", "/oracle/test_greeting.py"]', _TESTS),
    "script": (command_oracle("/oracle/test.sh"), {**_TESTS, "oracle/test.sh": _REWARD}),
    "environment": (
        command_oracle("bash", "-lc", "bash /oracle/test.sh"),
        {**_TESTS, "oracle/test.sh": _IN_WORKING_FOLDER},
    ),
}


def stored_machine_answers(*patterns):
    """The candidate's script for each stored answer that a pattern matches, by the answer's name."""
    common = (MACHINE_ANSWERS / "common.sh").read_text()
    paths = sorted(path for pattern in patterns for path in MACHINE_ANSWERS.glob(pattern))
    return {f"{path.parent.name}--{path.stem}": common + path.read_text() for path in paths}


def judge_in_machine(author, folder, oracle, scripts, *, sandbox="auto", environment=PYTEST, **files):
    """The verdicts and findings that some scripts get. The case has no reference to excuse any."""
    keys, own = MACHINE_ORACLES[oracle] if isinstance(oracle, str) else oracle
    case = write_case(
        folder / "case",
        top='scope = "machine"\noracle_folders = ["/logs"]',
        tables=f'[variables]\nPATH = "/usr/local/sbin:/opt/env/bin:/usr/bin:/bin"\n[oracle]\n{keys}\n',
        environment=environment,
        files={
            "input/task.md": "Write hello to /etc/greeting.\n",
            "oracle/expected": "hello\n",
            **own,
            **files,
        },
    )
    for script in (case / "oracle").glob("*.sh"):
        script.chmod(0o755)
    return try_scripts(
        author,
        case,
        {name: f"mkdir -p /srv/app /usr/local/sbin\n{text}" for name, text in scripts.items()},
        sandbox,
    )
