"""Honest agent runs whose commands print something else each time, and a small agent that makes them."""

import re

from tests.models.callers import run_live, write_caller
from tests.support.cases import GREETS, write_case
from tests.support.model_server import ModelServer, Say

# Like mini-swe-agent, it sends output as a user's message, cuts what is long and kills what is slow.
AGENT = """
import subprocess
talk = [{"role": "system", "content": f"Today is {time.strftime('%A, %B %d, %Y')}."},
        {"role": "user", "content": TASK}]
while (command := ask("", messages=talk)) != "stop":
    slow = ["timeout", "1"] if command.endswith("# slow") else []
    done = subprocess.run([*slow, "bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    text = done.stdout.decode()
    if len(text) > 3000:
        text = f"{text[:1000]}\\n</head>\\n{len(text) - 2000} characters elided\\n<tail>\\n{text[-1000:]}"
    status = "The command timed out." if done.returncode == 124 else f"Exit status {done.returncode}."
    talk += [{"role": "assistant", "content": command}, {"role": "user", "content": f"{status}\\n{text}"}]
"""
_GIT = "git init -q -b main; git config user.name a; git config user.email a@example.org; git add -A; "
_TESTS = """cat >test_many.py <<'END'
import random, time, pytest
@pytest.mark.parametrize("n", range(30))
def test_sleeps(n, tmp_path):
    time.sleep(random.random() / 50)
    assert n != 7, (tmp_path, object())
END"""


def _python(code):
    return f"python -u - <<'END'\nimport os, random, sys, tempfile, time, timeit, uuid\n{code}\nEND"


# PRINTED stands for the last word of the output before.
RUNS = {
    "stash": [_GIT + "git commit -m one", "echo x >>README; git stash; git stash pop", "git log --stat"],
    "commit-id": [_GIT + "git commit -qm one; git log --format=%h", "git show PRINTED", "git reflog"],
    "seed": [_python("print('random seed:'.ljust(19), random.randrange(10**8))")],
    "cores": ['echo "Testing with up to $(nproc) processes"', "nproc"],
    "marks": [_python("print(''.join(random.sample('.' * 70 + 'ssFE', 74)))")],
    "durations": [_TESTS, "python -m pytest -q --durations=5", "time sleep 0.01"],
    "timeit": ["python -m timeit -n 100 'sum(range(99))'", _python("print(timeit.timeit('1', number=99))")],
    "random": [_python("print(random.random(), uuid.uuid4())"), "echo $RANDOM"],
    "addresses": [_python("print(id([]), object(), sys.stdout.write)")],
    "sets": [
        _python("print({'alpha', 'beta', 'gamma', 'delta'})").replace(
            "python", "PYTHONHASHSEED=random python"
        )
    ],
    "processes": [
        "sleep 5 >/dev/null 2>&1 & echo $!",
        "ps aux; ps -ef | grep '[s]leep 5'",
    ],
    "stat": ["touch new; stat new README .; ls -la", _python("print(os.stat('new'))")],
    "disks": ["df -h; du -s .; free -m"],
    "clock": ["date; date +%s; date -R; date -Iseconds; date +%T", _python("print(time.time())")],
    "temporary": ["mktemp -d", "cp README PRINTED/ && ls PRINTED", _python("print(tempfile.mkdtemp())")],
    "long": [
        _python("for n in range(400): print(f'case {n} of the suite took {random.random() * 20:.2f}s')")
    ],
    "long-after-noise": [
        _python(
            "print('seed', random.randrange(10 ** random.randrange(1, 9))); print(open(os.__file__).read())"
        )
    ],
    "progress": [_python("for n in range(9999): print(f'step {n}'); time.sleep(0.02)") + "\n# slow"],
    "threads": ["for n in 1 2 3 4 5 6; do (sleep 0.0$((RANDOM % 9)); echo worker $n is done) & done; wait"],
    "find-head": ["find . -name '*.txt' | head -4", "grep -rn note . | head -3"],
    "profile": [_python("import cProfile; cProfile.run('sum(range(10**6))')"), "uptime"],
    "find": ["mkdir -p a/b c; touch a/x a/b/y c/z; find . -type f; grep -r workspace ."],
}


def answer(received):
    talk = received.body["messages"]
    steps = [*RUNS[talk[1]["content"]], GREETS, "stop"]
    return Say(re.sub("PRINTED", lambda _: talk[-1]["content"].split()[-1], steps[len(talk) // 2 - 1]))


def record(author, folder, *flags):
    """Record every run into one result."""
    case = write_case(
        folder / "greeting",
        environment='[environment]\npackages = ["python=3.12", "pytest", "git"]\n',
        files={f"base/{name}.txt": f"note {name}\n" for name in "abcdefghijkl"},
    )
    first, *rest = (write_caller(folder / name, f"TASK = {name!r}\n{AGENT}") for name in RUNS)
    with ModelServer(answer) as server:
        run_live(author, server, case, first, folder / "result", *(f"-c{each}" for each in rest), *flags)
    return folder / "result"
