"""Roots made of real conda-forge packages."""

import dataclasses
import os
import subprocess
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ambit_replay.environments.manager import Environments
from ambit_replay.environments.shipped_locks import TOOLS, shipped_lock
from ambit_replay.errors import InputError
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.sandbox.base import HOME, HOST_NAME, MOUNT_POINTS, USER_ID, USER_NAME, Mount
from tests.environments.helpers import ask, run

# Prints the source files that importing a module has to compile.
COMPILED = """python -c '
import sys
sys.addaudithook(lambda event, what: event == "compile" and str(what[1]).endswith(".py") and print(what[1]))
import {}'"""


TOOLS_SCRIPT = """
    mkdir d; printf 'one\\ntwo\\n' >d/a; sed s/two/2/ d/a >b; diff -u d/a b >fix || patch -s d/a fix
    tar czf d.tgz d; rm -r d; gzip -dc d.tgz | tar x
    find d -type f | xargs grep -P '\\d' | awk '{print $1 * 21}' | less
    ps -o comm= -p $$; which sed
"""


def in_root(environments, sandbox, request, script):
    lock = environments.lock(request)
    return run(sandbox, environments.provide(lock, request.blobs), lock.variables, script).split()


def test_a_root_has_the_usual_tools_at_any_cutoff_with_no_solve(passing, any_sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr("rattler.solve", None)
    request = ask(tmp_path, cutoff=datetime(2012, 1, 1, tzinfo=UTC))
    found = in_root(passing, any_sandbox, request, TOOLS_SCRIPT + "command -v git || echo no-git")
    assert found == ["42", "bash", "/opt/env/bin/sed", "no-git"]


def test_a_base_with_history_gets_git(environments, any_sandbox, tmp_path):
    script = """
        git init -qb main; echo 1 >a; git add a; git commit -qm first; echo 2 >a; git stash -q
        git clone -q . /tmp/copy; git submodule status; git -C /tmp/copy log --format=%s; git grep -hP '\\d'
    """
    request = dataclasses.replace(ask(tmp_path), has_history=True)
    assert in_root(environments, any_sandbox, request, script) == ["first", "1"]
    assert not environments.is_current(environments.lock(ask(tmp_path)), request)


def test_a_lock_from_before_the_tools_stays_current(environments, tmp_path):
    requirement, cutoff = TOOLS["python"]
    request = ask(tmp_path, packages=[requirement], cutoff=cutoff)
    assert environments.is_current(shipped_lock("python"), dataclasses.replace(request, has_history=True))


def test_a_cases_own_version_of_a_tool_wins(environments, any_sandbox, tmp_path):
    request = ask(tmp_path, packages=["sed=4.8"])
    assert in_root(environments, any_sandbox, request, "sed --version | grep -om1 '4[.0-9]*'") == ["4.8"]


@pytest.mark.long
def test_a_cutoff_before_conda_forge_was_complete_gets_the_python_of_its_day(passing, any_sandbox, tmp_path):
    cutoff = datetime(2017, 6, 1, tzinfo=UTC)
    request = ask(tmp_path, packages=["python"], cutoff=cutoff)
    assert in_root(passing, any_sandbox, request, "python -V | cut -d. -f2") == ["6"]
    with pytest.raises(InputError, match="cannot be solved as of 2017"):
        passing.lock(ask(tmp_path, packages=["python=3.7"], cutoff=cutoff))


@pytest.mark.long
def test_a_source_release_with_c_code_builds_for_an_old_python(environments, any_sandbox, tmp_path):
    request = ask(
        tmp_path,
        cutoff=datetime(2018, 2, 1, tzinfo=UTC),
        packages_as_of=datetime(2018, 1, 1, tzinfo=UTC),
        sandbox=any_sandbox,
        packages=["python=3.6"],
        pip=["psutil"],
        tools=["binutils", "gcc=13", "gxx=13", "libxcrypt"],
    )
    script = "python -c 'import psutil; print(psutil.__version__)'"
    assert in_root(environments, any_sandbox, request, script) == ["5.4.3"]


def test_the_layout_still_gives_the_digest_that_it_gave(passing):
    lock = shipped_lock("python")
    assert passing.provide(lock, None).digest == lock.root


def test_a_stored_lock_of_layout_2_gives_the_digest_that_it_gave(passing):
    stored = Path(__file__).parents[1] / "compatibility/releases/format-2/cases/hidden/case.lock"
    lock = EnvironmentLock.from_json(tomllib.loads(stored.read_text())["environment"], "A stored lock")
    assert lock.layout == 2
    assert passing.provide(lock, None).digest == lock.root


def test_a_copy_of_the_prefix_has_all_that_its_links_lead_to(environments, tmp_path):
    request = ask(tmp_path, tools=["make"])
    prefix = environments.provide(environments.lock(request), request.blobs).folder.resolve() / "opt/env"
    assert all(path.resolve().is_relative_to(prefix) for path in prefix.rglob("*"))
    assert all((prefix / "bin" / name).is_file() for name in ("bash", "make"))


def test_bubblewrap_runs_on_the_host(tools):
    program = tools.bubblewrap().folder / "opt/env/bin/bwrap"
    assert subprocess.check_output([program, "--version"], env={}).startswith(b"bubblewrap 0.11")


def test_a_root_has_what_the_contract_promises(tools):
    root = tools.python().folder
    assert all(os.listdir(root / point[1:]) == [] for point in MOUNT_POINTS)
    assert f"{USER_NAME}:x:{USER_ID}:{USER_ID}:{USER_NAME}:{HOME}:" in (root / "etc/passwd").read_text()
    assert (root / "etc/hostname").read_text() == f"{HOST_NAME}\n"
    assert (root / "etc/resolv.conf").read_text() == ""
    assert not (root / "opt/env/conda-meta").exists()


def test_a_root_is_a_working_system(tools, sandbox):
    script = """
        id -un; locale charmap; /bin/sh -c 'word=é; echo ${#word}'
        /usr/bin/env python -c 'if 1:
            import socket, sqlite3, ssl
            print(socket.gethostbyname(socket.gethostname()))
            print(len(ssl.create_default_context().get_ca_certs()) > 100)'
    """
    output = run(sandbox, tools.python(), {"PATH": "/opt/env/bin"}, script + COMPILED.format("json, asyncio"))
    assert output.split() == [USER_NAME, "UTF-8", "1", "127.0.0.1", "True"]


def test_packages_are_those_of_the_cutoff_and_are_compiled_once(environments, any_sandbox, tmp_path):
    request = ask(tmp_path, packages=["python=3.12", "pytest"], sandbox=any_sandbox)
    lock = environments.lock(request)
    assert {("python", "3.12.8"), ("pytest", "8.3.4")} <= {
        (each.name, each.version) for each in lock.packages
    }
    assert lock.archives() == ()
    script = COMPILED.format("pytest")
    assert "_pytest/main.py" in run(
        any_sandbox, environments.provide(lock, request.blobs), lock.variables, script
    )
    quick = environments.with_bytecode(lock, request.blobs, request.sandbox)
    assert run(any_sandbox, quick, lock.variables, f"{script}; pytest --version") == "pytest 8.3.4\n"
    assert Environments(environments.cache).with_bytecode(lock, request.blobs, ask(tmp_path).sandbox) == quick


def test_a_candidates_python_runs_beside_the_cases(environments, tools, any_sandbox, tmp_path):
    request = ask(
        tmp_path, candidate=True, packages=["python=3.11"], pip=["markupsafe==3.0.2"], sandbox=any_sandbox
    )
    lock = environments.lock(request)
    tree = environments.with_bytecode(lock, request.blobs, request.sandbox, root=tools.python())
    script = "python -V; PATH=/opt/candidate/bin; python -V; " + COMPILED.format("markupsafe._speedups")
    output = run(
        any_sandbox, tools.python(), {"PATH": "/opt/env/bin"}, script, [Mount("/opt/candidate", tree)]
    )
    assert [line[:11] for line in output.splitlines()] == ["Python 3.12", "Python 3.11"]
