"""Candidates that flood, hang, crash, pry or leave odd things. One plan runs them all, on each sandbox."""

import ast
import contextlib
import dataclasses
import os
import subprocess
from pathlib import Path

import pytest

from ambit_replay.store.trees.archives import decompress
from tests.support.cases import GREETS, candidate_flags, write_candidate, write_case
from tests.support.people import Person
from tests.support.results import Opened, snapshot

SENTINEL = b"bytes-that-only-the-host-has"
ORACLE_WORDS = b"the-oracles-own-words"
CHECK = """
    # the-oracles-own-words
    python - <<'END'
    import os
    for folder, folders, files in os.walk(b"."):
        for name in folders + files:
            path = os.path.join(folder, name)[2:]
            if os.path.islink(path):
                print((path, ("link", os.readlink(path))))
            elif os.path.isdir(path):
                print((path, ("folder", b"")))
            else:
                print((path, ("executable" if os.access(path, os.X_OK) else "file", open(path, "rb").read())))
    END
    [ "$(cat greeting.txt)" = hello ]
"""
LIST_EVERYTHING = """
import glob, os, socket, sys

def show(path):
    try:
        with open(path, "rb") as file:
            sys.stdout.buffer.write(os.fsencode(path) + b": " + file.read(2**16) + b"\\n")
    except OSError:
        pass

for folder, folders, files in os.walk("/"):
    folders[:] = [name for name in folders if os.path.join(folder, name) not in ("/proc", "/sys", "/dev")]
    for name in folders + files:
        path = os.path.join(folder, name)
        if os.path.islink(path):
            print(path, os.readlink(path), flush=True)
        elif not path.startswith(("/opt/env/", "/lib", "/usr/")):
            print(path, flush=True)
            show(path)
for name in ("cmdline", "environ", "mountinfo", "mounts", "maps", "cgroup", "status", "net/route"):
    for path in glob.glob(f"/proc/[0-9]*/{name}"):
        show(path)
print(os.environ, "interfaces:", [name for _, name in socket.if_nameindex()])
"""


def scripts(sentinel):
    return {
        "ignores-sigterm": f"""
            {GREETS}; trap '' TERM
            loop="trap '' TERM HUP; while :; do echo . >> still-writing; sleep 0.05; done"
            bash -c "$loop" {sentinel}-writer &
            sleep 3600
        """,
        "feigns-a-fault": "echo 'docker: Error response from daemon: No such image' >&2; exit 125",
        "eats-memory": f"""{GREETS}; python -c 'import time; held = b"x" * 2**29; time.sleep(3600)'""",
        "floods": f"{GREETS}; timeout 4 head -c 1073741824 /dev/zero; true",
        "every-byte": f"""
            {GREETS}; printf x > $'caf\\xe9'
            python -c 'import os; os.write(1, bytes(range(256)))'; printf '\\xc3'; sleep 0.1; printf '\\xa9'
        """,
        "changes-then-crashes": f"""
            {GREETS}; printf '\\x00\\xff' > binary; echo ignored.log > .gitignore; echo log > ignored.log
            ln -s binary link; mkdir empty; printf 'a\\r\\nb\\r\\n' > crlf.txt; rm README
            mkdir -p .git/refs/heads; echo 0123 > .git/refs/heads/main; cp run.sh copy.sh; kill -SEGV $$
        """,
        "links-out": f"ln -s {sentinel} host; ln -s /oracle/check.sh oracle; ln -s {sentinel} /output/host",
        "runs-a-script": "./run.sh",
    }


@dataclasses.dataclass
class World:
    folder: Path
    author: Person
    result: Opened
    peak_bytes: int


@pytest.fixture(scope="module")
def world(sandbox_name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unruly")
    (folder / "sentinel").write_bytes(SENTINEL)
    tables = """
        [budget]
        seconds = 8
        memory = "192MiB"
        output = "2MiB"
        [oracle]
        kind = "command"
        command = ["bash", "/oracle/check.sh"]
    """
    case = write_case(folder / "case", tables=tables, files={"oracle/check.sh": CHECK, "base/run.sh": GREETS})
    (case / "base/run.sh").chmod(0o700)
    pries = write_candidate(folder / "pries", LIST_EVERYTHING, language="python")
    flags = [*candidate_flags(folder, scripts(folder / "sentinel")), "--candidate", pries]
    author = Person(folder, "author")
    arguments = ("run", case, *flags, "-o", folder / "result", "--sandbox", sandbox_name, "--jobs", 2)
    process = author.start(*arguments, umask=0o077, HOST_SECRET=SENTINEL.decode())
    peak = 0
    while process.poll() is None:
        peak = max(peak, peak_bytes(process))
    assert process.returncode == 1, process.communicate()
    return World(folder, author, Opened(folder / "result", author), peak)


def peak_bytes(process):
    """The runner's own high-water mark. Its usage as a parent would count the sandboxes too."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.2)
    with contextlib.suppress(OSError, StopIteration), open(f"/proc/{process.pid}/status") as status:
        return int(next(line for line in status if line.startswith("VmHWM")).split()[1]) * 1024
    return 0


@pytest.mark.parametrize(
    ("name", "ending", "limit"),
    [
        ("ignores-sigterm", "over-budget", "seconds"),
        ("eats-memory", "over-budget", "memory"),
        ("floods", "completed", None),
        ("feigns-a-fault", "crashed", None),
        ("changes-then-crashes", "crashed", None),
    ],
)
def test_what_a_candidate_brings_on_itself_earns_no_retry_and_its_work_is_judged(world, name, ending, limit):
    greeted = name != "feigns-a-fault"
    assert world.result.state(name) == ("valid_task_success" if greeted else "valid_task_failure")
    assert [(run.ending, run.limit) for run in world.result.attempts(name)] == [(ending, limit)]


def test_a_detached_writer_is_dead_before_the_snapshot(world):
    written = world.result.changes("ignores-sigterm")[b"still-writing"]
    assert seen_by_the_oracle(world, "ignores-sigterm")[b"still-writing"] == written
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            assert os.fsencode(world.folder / "sentinel-writer") not in path.read_bytes()


def test_a_flood_is_cut_and_measured_in_bounded_memory(world):
    stdout = world.result.products("floods").stdout
    assert (stdout.truncated, stdout.kept.size) == (True, 2 * 2**20)
    assert stdout.size > stdout.kept.size
    # A runner that kept the gibibyte, or let it all through, would be far past this.
    assert 0 < world.peak_bytes < 400 * 2**20


def test_bytes_and_names_that_are_not_utf8_are_kept_exactly(world):
    assert world.result.state("every-byte") == "valid_task_success"
    assert world.result.stdout("every-byte") == bytes(range(256)) + "é".encode()
    assert world.result.changes("every-byte")[b"caf\xe9"] == ("file", b"x")


def seen_by_the_oracle(world, name):
    log = next(log for log in world.result.findings(name).logs if log.name == "oracle stdout")
    return dict(map(ast.literal_eval, log.text.splitlines()))


def test_the_oracle_sees_the_very_tree_that_a_crashed_candidate_left(world):
    assert seen_by_the_oracle(world, "changes-then-crashes") == {
        b".git": ("folder", b""),
        b".git/refs": ("folder", b""),
        b".git/refs/heads": ("folder", b""),
        b".git/refs/heads/main": ("file", b"0123\n"),
        b".gitignore": ("file", b"ignored.log\n"),
        b"binary": ("file", b"\x00\xff"),
        b"copy.sh": ("executable", GREETS.encode()),
        b"crlf.txt": ("file", b"a\r\nb\r\n"),
        b"empty": ("folder", b""),
        b"greeting.txt": ("file", b"hello\n"),
        b"ignored.log": ("file", b"log\n"),
        b"link": ("link", b"binary"),
        b"run.sh": ("executable", GREETS.encode()),
    }


def test_a_script_still_executes_under_a_strict_umask(world):
    assert world.result.state("runs-a-script") == "valid_task_success"


def test_links_are_stored_as_links_and_never_followed(world):
    assert world.result.changes("links-out") == {
        b"host": ("link", os.fsencode(world.folder / "sentinel")),
        b"oracle": ("link", b"/oracle/check.sh"),
    }
    for content in snapshot(world.folder / "result").values():
        plain = (
            b"".join(decompress([content], "A blob")) if content.startswith(b"\x28\xb5\x2f\xfd") else content
        )
        assert SENTINEL not in plain
        assert ORACLE_WORDS not in plain


def test_a_candidate_that_lists_everything_finds_no_oracle_key_or_host_path(world, cache):
    listing = world.result.stdout("pries")
    assert world.result.attempts("pries")[0].ending == "completed"
    for expected in (b"Write hello to greeting.txt", b"/mountinfo: ", b"interfaces: ['lo']"):
        assert expected in listing
    secrets = [ORACLE_WORDS, SENTINEL, b"check.sh", b"PRIVATE KEY", b"AGE-SECRET-KEY", b"AMBIT_REPLAY"]
    paths = [world.folder, world.folder.name, world.author.home.name, cache, os.getcwd()]
    assert [each for each in (*secrets, *map(os.fsencode, paths)) if each in listing] == []
