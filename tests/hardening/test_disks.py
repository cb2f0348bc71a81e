"""A full disk, and a cache that is read-only, damaged or shared, lose nothing and change no verdict."""

import fcntl
import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from ambit_replay.cases.lock import read_case_lock
from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.bubblewrap.launcher import kernel
from ambit_replay.store.files import PARTIAL_PREFIX
from tests.environments.helpers import Channel, serving
from tests.hardening.children import in_child
from tests.support.cases import GREETS, candidate_flags, write_candidate, write_case
from tests.support.people import Person

SUCCESS, FAILURE, FAULT = "valid_task_success", "valid_task_failure", "invalid_infrastructure"
# Each of the base, the oracle and the candidate's package has a part in the verdict.
FILES = {"base/start": "hel", "oracle/check.sh": '[ "$(cat greeting.txt)" = hello ]'}
USES_ITS_PACKAGE = 'echo "$(cat start)$(cat /opt/candidate/end)" > greeting.txt'


@dataclass
class World:
    author: Person
    case: Path
    bundle: Path
    candidate: Path
    variables: dict
    roots: list

    def new_cache(self, folder):
        """One that borrows the large roots, and lacks the candidate's."""
        (folder / "roots").mkdir(parents=True)
        for root in self.roots:
            (folder / "roots" / root.name).symlink_to(root)
        return self.variables | {"AMBIT_REPLAY_CACHE": str(folder)}

    def run(self, result, *flags):
        return ["run", self.bundle, "-c", self.candidate, "-o", result, "--json", *flags]


@pytest.fixture(scope="module")
def world(tmp_path_factory, cache, tools):
    folder = tmp_path_factory.mktemp("disks")
    author, case = Person(folder, "author"), write_case(folder / "case", environment="", files=FILES)
    author("seal", case, "-o", folder / "bundle")
    author("run", folder / "bundle", *candidate_flags(folder, {"warm": GREETS}), "-o", folder / "result")
    roots = [cache / "roots" / to_hex(read_case_lock(case).environment.root), tools.bubblewrap().folder]
    Channel(folder / "served/channel").add("word", "1", {"end": b"lo"})
    candidate = write_candidate(folder / "good", USES_ITS_PACKAGE, extra='[environment]\npackages = ["word"]')
    with serving(folder / "served") as address:
        variables = {"AMBIT_REPLAY_CONDA_MIRROR": f"{address}/channel"}
        world = World(author, case, folder / "bundle", candidate, variables, roots)
        author(*world.run(folder / "locked"), **world.new_cache(folder / "cache"))
        yield world


def own_mounts():
    user, group = os.getuid(), os.getgid()
    kernel.unshare(kernel.NEW_USERS | kernel.NEW_MOUNTS)
    for name, text in {
        "setgroups": "deny",
        "uid_map": f"{user} {user} 1",
        "gid_map": f"{group} {group} 1",
    }.items():
        Path("/proc/self", name).write_text(text)


def can_mount():
    try:
        own_mounts()
    except OSError:
        return False
    return True


@pytest.fixture(scope="module")
def mounts():
    if not in_child(can_mount):
        pytest.skip("this user cannot make a mount namespace")


def on_a_growing_disk(disk, person, commands, prepare=None):
    """Repeat each command, with a little more room each time, until the disk is not what stops it."""
    own_mounts()
    disk.mkdir()
    kernel.mount("tmpfs", str(disk), 0, "size=1m")
    variables, attempts = prepare(disk) if prepare else {}, []
    for command in commands:
        attempts.append(tries := [])
        for room in (0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89):
            usage = os.statvfs(disk)
            size = max(usage.f_blocks - usage.f_bfree + room, 1) * usage.f_frsize
            kernel.mount("tmpfs", str(disk), kernel.REMOUNT, f"size={size}")
            tries.append(person(*command, code=None, **variables))
            if tries[-1].code != 4:
                break
    return attempts, [str(path) for path in disk.rglob(f"{PARTIAL_PREFIX}*")]


def last_of(tries):
    """Every try before it was stopped by the disk, said so, and judged nobody."""
    *stopped, last = tries
    assert stopped
    for said in stopped:
        assert "No space left on device" in said.out + said.err
        assert not re.search(rf'"state": "({SUCCESS}|{FAILURE})"', said.out)
    return last


def test_every_output_is_whole_once_its_disk_has_room(world, mounts, tmp_path):
    disk, flags = tmp_path / "disk", candidate_flags(tmp_path, {"good": GREETS})
    commands = [
        ["seal", world.case, "-o", disk / "bundle"],
        ["run", disk / "bundle", *flags, "-o", disk / "result", "--json"],
        ["export", disk / "result", "--thin", "-o", disk / "kit"],
        ["verify", disk / "kit", "--json"],
    ]
    (seal, run, export, (verify,)), partial = in_child(on_a_growing_disk, disk, world.author, commands)
    assert (last_of(seal).code, last_of(run).states, last_of(export).code) == (0, {"good": SUCCESS}, 0)
    assert verify.json["counts"][SUCCESS] == 1
    assert partial == []


def test_a_full_home_yields_no_verdict_until_it_has_room(world, mounts, tmp_path):
    run = [
        "run",
        world.case,
        *candidate_flags(tmp_path, {"good": GREETS}),
        "-o",
        tmp_path / "result",
        "--json",
    ]
    newcomer = Person(tmp_path / "disk", "newcomer")
    (tries,), partial = in_child(on_a_growing_disk, tmp_path / "disk", newcomer, [run])
    assert (last_of(tries).states, partial) == ({"good": SUCCESS}, [])


def test_a_full_cache_yields_no_verdict_until_it_has_room(world, mounts, tmp_path):
    commands = [world.run(tmp_path / "result")]
    (tries,), partial = in_child(
        on_a_growing_disk, tmp_path / "disk", world.author, commands, world.new_cache
    )
    assert (last_of(tries).states, partial) == ({"good": SUCCESS}, [])


def with_a_small_temporary_folder(folder, person, command):
    own_mounts()
    kernel.mount("tmpfs", str(folder), 0, "size=3m")
    tempfile.tempdir = str(folder)
    return person(*command, code=None)


def test_a_full_temporary_folder_is_not_taken_for_a_damaged_oracle(author, mounts, tmp_path):
    case = write_case(tmp_path / "case", environment="", files=FILES | {"oracle/large": os.urandom(2**21)})
    author("seal", case, "-o", tmp_path / "bundle")
    run = [
        "run",
        tmp_path / "bundle",
        *candidate_flags(tmp_path, {"good": GREETS}),
        "-o",
        tmp_path / "result",
    ]
    (tmp_path / "disk").mkdir()
    said = in_child(with_a_small_temporary_folder, tmp_path / "disk", author, run)
    assert (said.code, "No space left on device" in said.err) == (4, True), said.err
    assert author(*run, "--json").states == {"good": SUCCESS}


def test_a_full_disk_spends_no_retry_and_is_named(world, mounts, tmp_path):
    flags = candidate_flags(tmp_path, {"wordy": f"{GREETS}; head -c 200000 /dev/urandom > notes"})
    run = ["run", world.bundle, *flags, "-o", tmp_path / "disk/result", "--json"]
    (tries,), _ = in_child(on_a_growing_disk, tmp_path / "disk", world.author, [run])
    assert last_of(tries).states == {"wordy": SUCCESS}
    assert all(str(tmp_path / "disk") in said.err for said in tries[:-1])


def with_read_only(folder, person, command, variables):
    own_mounts()
    kernel.bind(str(folder), str(folder))
    kernel.make_read_only(str(folder))
    return person(*command, code=None, **variables)


def test_a_read_only_cache_serves_what_it_has_and_names_what_it_lacks(world, mounts, tmp_path):
    cache = tmp_path / "cache"
    variables, run = world.new_cache(cache), world.run(tmp_path / "result")
    lacking = in_child(with_read_only, cache, world.author, run, variables)
    assert lacking.code == 4
    assert "Read-only file system" in lacking.out
    assert "AMBIT_REPLAY_CACHE" in lacking.out
    assert world.author(*run, **variables).states == {"good": SUCCESS}
    replay = ["replay", tmp_path / "result", "-o", tmp_path / "replay", "--json"]
    assert in_child(with_read_only, cache, world.author, replay, variables).json["endorses"]


def flip(path):
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(bytes(byte ^ 0x81 for byte in data))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def files_below(*folders):
    return [Path(top, name) for folder in folders for top, _, names in os.walk(folder) for name in names]


@pytest.mark.parametrize(
    "damage", [flip, lambda path: path.write_bytes(b""), Path.unlink], ids=["flipped", "emptied", "removed"]
)
def test_a_damaged_cache_and_store_are_never_used_and_are_repaired(world, tmp_path, damage):
    author = Person(tmp_path, "author")
    shutil.copytree(world.author.home, author.home)
    variables = world.new_cache(tmp_path / "cache")
    author(*world.run(tmp_path / "first"), **variables)
    damaged = files_below(tmp_path / "cache", author.home / "store/trees", author.home / "store/blobs")
    assert {"end", "start"} <= {path.name for path in damaged}
    # Environments share files by hard links, and a bit that is flipped twice is whole again.
    for path in {path.stat().st_ino: path for path in damaged}.values() if damage is flip else damaged:
        damage(path)
    assert author(*world.run(tmp_path / "second", "--offline"), code=4, **variables).states == {"good": FAULT}
    assert author(*world.run(tmp_path / "second"), **variables).states == {"good": SUCCESS}


def waiting_for_a_lock():
    return {int(pid) for pid in re.findall(r"-> FLOCK +\w+ +\w+ +(\d+)", Path("/proc/locks").read_text())}


def test_two_commands_fill_one_cache_and_one_home_at_once(world, tmp_path):
    runner = Person(tmp_path, "runner")
    shutil.copytree(world.author.home / "keys", runner.home / "keys")
    variables = world.new_cache(tmp_path / "cache")
    # Both wait for the cache while it is held, and so set off together.
    held = os.open(tmp_path / "cache", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    try:
        processes = [runner.start(*world.run(tmp_path / name), **variables) for name in ("one", "two")]
        while any(each.poll() is None and each.pid not in waiting_for_a_lock() for each in processes):
            time.sleep(0.02)
    finally:
        os.close(held)
    notices = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], notices
    assert notices.count("Downloading") == 1
    for name in ("one", "two"):
        assert runner("verify", tmp_path / name, "--json").json["counts"][SUCCESS] == 1
