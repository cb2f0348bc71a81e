"""Solving, installing and caching, against a channel of our own."""

import os
import random
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from ambit_replay.environments.build import conda_lock
from ambit_replay.environments.manager import Environments
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import remove_tree
from tests.environments.helpers import CUTOFF, PLACEHOLDER, ask, refusing

BUILT_IN = PLACEHOLDER.encode()


def provided(environments, request):
    lock = environments.lock(request)
    return lock, environments.provide(lock, request.blobs).folder


@pytest.fixture
def tool(channel, tmp_path):
    channel.add("tool", "1", {"bin/tool": b"#!/bin/sh\n"})
    return ask(tmp_path, candidate=True, packages=["tool"])


@pytest.mark.parametrize("old", [False, True])
def test_a_package_is_moved_to_its_prefix(channel, empty, tmp_path, old):
    files = {
        "bin/script": b"#!" + BUILT_IN + b"/bin/sh\n",
        "bin/twin": (tarfile.LNKTYPE, "bin/script"),
        "lib/binary": b"\1" + BUILT_IN + b"/a:" + BUILT_IN + b"/b\0tail",
        "lib/link": (tarfile.SYMTYPE, "binary"),
    }
    channel.add(
        "tool", "1", files, modes={"bin/script": "text", "bin/twin": "text", "lib/binary": "binary"}, old=old
    )
    _, root = provided(empty, ask(tmp_path, candidate=True, packages=["tool"]))
    assert sorted(os.listdir(root)) == ["bin", "lib"]
    assert (
        (root / "bin/script").read_bytes() == (root / "bin/twin").read_bytes() == b"#!/opt/candidate/bin/sh\n"
    )
    assert os.access(root / "bin/script", os.X_OK)
    moved = b"\1/opt/candidate/a:/opt/candidate/b".ljust(len(files["lib/binary"]) - 4, b"\0") + b"tail"
    assert (root / "lib/link").read_bytes() == moved


def test_an_old_package_is_unpacked_from_bzip2_once(channel, empty, tmp_path, monkeypatch):
    content = random.Random(1).randbytes(2**19)
    channel.add("tool", "1", {"data": content}, old=True)
    request = ask(tmp_path, candidate=True, packages=["tool"])
    lock = empty.lock(request)
    (copy,) = empty.cache.glob("downloads/*.zst")

    def rebuilt():
        remove_tree(empty.cache / "roots")
        return (Environments(empty.cache).provide(lock, request.blobs).folder / "data").read_bytes()

    copy.write_bytes(copy.read_bytes()[:-9])
    assert rebuilt() == content
    monkeypatch.setattr("bz2.BZ2File", None)
    assert rebuilt() == content


def test_a_link_in_a_package_cannot_lead_a_write_to_the_host(channel, empty, tmp_path):
    (tmp_path / "outside").mkdir()
    channel.add("tool", "1", {"way": (tarfile.SYMTYPE, str(tmp_path / "outside")), "way/file": b"x"})
    provided(empty, ask(tmp_path, candidate=True, packages=["tool"]))
    assert not os.listdir(tmp_path / "outside")


def test_pure_python_is_placed_by_the_pythons_version(channel, empty, tmp_path):
    channel.add("python", "3.9.1", {"bin/python": b"#!"})
    link = {"info/link.json": {"noarch": {"entry_points": ["app = app.cli:main"]}}}
    channel.add(
        "app",
        "1",
        {"site-packages/app.py": b""},
        index={"noarch": "python", "depends": ["python"]},
        info=link,
    )
    _, root = provided(empty, ask(tmp_path, candidate=True, packages=["app"]))
    assert (root / "lib/python3.9/site-packages/app.py").is_file()
    assert (root / "bin/app").read_text().startswith("#!/opt/candidate/bin/python\n")


def test_a_candidate_ignores_the_cutoff(channel, tool, empty):
    channel.add("tool", "2", {}, year=CUTOFF.year)
    assert [package.version for package in empty.lock(tool).packages] == ["2"]


@pytest.mark.parametrize(("year", "version"), [(2024, "1"), (2030, "2")])
def test_packages_can_be_held_to_an_earlier_date_but_not_to_a_later(channel, empty, tmp_path, year, version):
    for number in (1, 2, 3):
        channel.add("tool", str(number), {}, year=2022 + number)
    request = ask(
        tmp_path, packages=["tool"], tools=["tool"], packages_as_of=datetime(year, 1, 1, tzinfo=UTC)
    )
    lock = conda_lock.solve(request, empty)
    assert [each.version for each in (*lock.packages, *lock.toolchain)] == [version, "3"]


def test_two_requests_with_one_solution_lay_out_one_root(channel, empty, tmp_path, monkeypatch):
    channel.add("tool", "1", {"bin/tool": b"#!"})
    first = empty.lock(ask(tmp_path, candidate=True, packages=["tool"]))
    monkeypatch.setattr("ambit_replay.environments.builder.laid_out", None)
    second = Environments(empty.cache).lock(ask(tmp_path, candidate=True, packages=["tool>=1"]))
    assert (second.root, second.request != first.request) == (first.root, True)


def test_the_root_is_the_same_in_another_cache_under_another_umask(tool, empty, tmp_path):
    lock = empty.lock(tool)
    before = os.umask(0o077)
    try:
        assert Environments(tmp_path / "solved again").lock(tool) == lock
        assert Environments(tmp_path / "rebuilt").provide(lock, tool.blobs).digest == lock.root
    finally:
        os.umask(before)


def test_many_at_once_solve_and_download_once(tool, tmp_path):
    said = []
    with ThreadPoolExecutor(6) as pool:
        locks = list(
            pool.map(lambda _: Environments(tmp_path / "shared", say=said.append).lock(tool), range(6))
        )
    assert all(lock == locks[0] for lock in locks)
    assert [text.split()[0] for text in said] == ["Solving", "Downloading"]


def test_the_warm_path_is_offline_and_imports_nothing_heavy(tool, empty, tmp_path):
    lock = empty.lock(tool)
    script = f"""
import sys
from pathlib import Path
from ambit_replay.environments.manager import Environments
from ambit_replay.environments.request import LockRequest
from ambit_replay.environments.sandbox_tools import Tools
from ambit_replay.formats.environment import EnvironmentSpec
environments = Environments(Path({str(empty.cache)!r}), offline=True)
spec = EnvironmentSpec(packages=["tool"])
lock = environments.lock(LockRequest(spec, "linux/amd64", None, True, None, None, None))
Tools(environments).digests()
print(environments.provide(lock, None).digest, *{{"rattler", "requests", "docker"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [lock.root]


def test_a_damaged_cache_is_repaired(tool, empty):
    lock, root = provided(empty, tool)
    (root / "bin/tool").write_text("damaged")
    for file in (empty.cache / "downloads").iterdir():
        file.write_text("damaged")
    for file in (empty.cache / "solved").iterdir():
        file.write_text(file.read_text().replace(lock.root, "sha256:" + "0" * 64))
    assert provided(Environments(empty.cache), tool) == (lock, root)
    assert (root / "bin/tool").read_text() == "#!/bin/sh\n"


def test_a_root_from_a_kit_needs_no_download(tool, empty, tmp_path):
    lock = empty.lock(tool)
    remove_tree(empty.cache / "downloads")
    assert Environments(empty.cache, offline=True).provide(lock, tool.blobs).digest == lock.root


def test_a_lock_is_current_only_for_its_own_request(tool, empty, tmp_path):
    lock = empty.lock(tool)
    assert empty.is_current(lock, ask(tmp_path / "elsewhere", candidate=True, packages=["tool"], cutoff=None))
    assert not empty.is_current(lock, ask(tmp_path, candidate=True, packages=["tool=1"]))
    assert not empty.is_current(
        lock, ask(tmp_path, candidate=True, packages=["tool"], platform="linux/arm64")
    )
    assert not empty.is_current(lock, ask(tmp_path, packages=["tool"]))
    assert ask(tmp_path).digest() != ask(tmp_path, cutoff=datetime(2020, 1, 1, tzinfo=UTC)).digest()


@pytest.mark.parametrize(("requirement", "cause"), [("tool=7", "tool 7"), ("tool ><", "cannot be read")])
def test_an_unsolvable_spec_gives_the_solvers_reason(tool, empty, tmp_path, requirement, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        empty.lock(ask(tmp_path, candidate=True, packages=[requirement]))
    assert refusal.value.remedy


def test_what_cannot_be_had_is_the_machines_failure(channel, tool, empty, tmp_path):
    lock = empty.lock(tool)
    other, blobs = tmp_path / "other", Blobs(tmp_path)
    with pytest.raises(MachineError, match="needs the network"):
        Environments(other, offline=True).lock(tool)
    with pytest.raises(MachineError, match=r"cache lacks tool-1-0\.conda"):
        Environments(other, offline=True).provide(lock, blobs)
    with pytest.raises(MachineError, match=f"its parts make {lock.root}"):
        empty.provide(lock.model_copy(update={"root": "sha256:" + "0" * 64}), blobs)
    served = channel.folder / "linux-64/tool-1-0.conda"
    served.write_bytes(b"swapped")
    with pytest.raises(MachineError, match=f"not {lock.packages[0].sha256}"):
        Environments(other).provide(lock, blobs)
    served.unlink()
    with pytest.raises(MachineError, match="answered 404"):
        Environments(other).provide(lock, blobs)
    assert not os.listdir(other / "downloads")


def test_an_unreachable_channel_is_the_machines_failure(empty, tmp_path, monkeypatch):
    with refusing() as address:
        monkeypatch.setenv("AMBIT_REPLAY_CONDA_MIRROR", f"http://{address}/channel")
        with pytest.raises(MachineError, match="cannot be had"):
            empty.lock(ask(tmp_path, packages=["tool"]))


def test_a_cache_that_cannot_be_written_is_named(tool, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MachineError, match="could not be made in"):
        Environments(tmp_path / "file").lock(tool)
