"""What only the Docker sandbox has: an engine, images, helper containers and orphans."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import docker
import pytest

from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.base import MOUNT_POINTS, Job, Limits, Mount
from ambit_replay.sandbox.docker import backend
from ambit_replay.sandbox.docker.backend import DockerSandbox
from ambit_replay.sandbox.docker.container import JobContainer
from ambit_replay.sandbox.docker.engine import OWNER_LABEL, ROLE_LABEL, Engine, _agreed_version
from ambit_replay.sandbox.docker.images import REPOSITORY
from ambit_replay.sandbox.docker.settings import sealed_settings
from ambit_replay.sandbox.docker.volumes import job_folders
from ambit_replay.sandbox.docker.volumes.container import MEMORY
from ambit_replay.sandbox.overlay import COPIED_ENTRIES
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.changes import apply_changes, changes_between
from ambit_replay.store.trees.entries import Entry, Kind, Tree, file_entry, walk, write_entries
from tests.support.jobs import Captured, described, printed, wait_until

MIB = 2**20
LIMITS = Limits(seconds=60, memory=256 * MIB, processes=32, output=MIB, disk=8 * MIB)
PATH = {"PATH": "/opt/env/bin"}


@pytest.fixture(scope="module")
def api():
    try:
        return Engine("tests").api
    except MachineError as error:
        pytest.skip(f"Docker does not work here: {error.message}")


@pytest.fixture(scope="module")
def box(api, tools, tmp_path_factory):
    with contextlib.closing(DockerSandbox(tools, tmp_path_factory.mktemp("scratch"))) as opened:
        yield opened


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    files = [file_entry(b"%d" % number, b"") for number in range(COPIED_ENTRIES + 1)]
    return tree_of(tmp_path_factory.mktemp("large"), files)


def bash(tools, script, **options):
    return Job(tools.python(), ["bash", "-c", script], LIMITS, variables=PATH, **options)


def tree_of(folder, entries):
    write_entries(entries, folder)
    return Tree(tree_digest(walk(folder)), folder)


def belongings(api, owner):
    mine = {"label": f"{OWNER_LABEL}={owner}"}
    return api.containers(all=True, filters=mine), api.volumes(filters=mine)["Volumes"] or []


@contextlib.contextmanager
def running(sandbox, tools, **options):
    """A job that has started, and the future of its outcome. It ends when the block does."""
    ours, theirs = socket.socketpair()
    with ThreadPoolExecutor() as pool, theirs, ours:
        ours.settimeout(60)
        outcome = pool.submit(sandbox.run, bash(tools, "echo; cat", channel=theirs, **options))
        assert ours.recv(1) == b"\n"
        yield outcome
        ours.shutdown(socket.SHUT_WR)
        outcome.result()


@pytest.mark.parametrize(("left_behind", "cause"), [(False, "not installed"), (True, "nothing answers")])
def test_a_missing_or_stopped_engine_is_explained(tools, tmp_path, monkeypatch, left_behind, cause):
    if left_behind:
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(tmp_path / "s"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")
    with pytest.raises(MachineError, match=cause) as raised:
        DockerSandbox(tools, tmp_path)
    assert str(tmp_path) in raised.value.message
    assert "DOCKER_HOST" in raised.value.remedy


def test_a_forbidden_engine_is_explained(tmp_path):
    program = "from ambit_replay.sandbox.docker.engine import Engine; Engine('tests')"
    # Root may use any socket, until it gives up that capability.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    with socket.socket(socket.AF_UNIX) as guarded:
        guarded.bind(str(tmp_path / "s"))
        os.chmod(tmp_path / "s", 0)
        variables = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/s"}
        ended = subprocess.run([*as_user, sys.executable, "-c", program], env=variables, capture_output=True)
    assert b"is forbidden to this user" in ended.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("oldest", "newest", "agreed"),
    [("1.12", "1.41", "1.41"), ("1.44", "1.100", "1.52"), ("1.60", "1.70", "1.60")],
)
def test_the_api_is_spoken_in_a_known_version_while_the_engine_has_one(oldest, newest, agreed):
    assert _agreed_version({"MinAPIVersion": oldest, "ApiVersion": newest}) == agreed


def test_an_engine_too_old_to_count_processes_is_refused():
    with pytest.raises(MachineError, match="too old"):
        _agreed_version({"ApiVersion": "1.40"})


def test_a_job_is_one_container_that_logs_nothing_and_mounts_only_the_engines_storage(api, box, tools):
    with running(box, tools, mounts=[Mount("/workspace", writable=True), Mount("/input")]):
        containers, volumes = belongings(api, box._engine.owner)
        by_role = {each["Labels"][ROLE_LABEL]: api.inspect_container(each["Id"]) for each in containers}
    assert sorted(each["Labels"][ROLE_LABEL] for each in containers) == ["job", "keeper"]
    assert {each["HostConfig"]["LogConfig"]["Type"] for each in by_role.values()} == {"none"}
    storage = tuple(volume["Mountpoint"] + "/" for volume in volumes)
    assert {mount["Source"].startswith(storage) for mount in by_role["job"]["Mounts"]} == {True}


def test_the_probe_refuses_an_undeclared_mount_before_the_command_starts(box, tools, monkeypatch):
    honest = backend.job_settings

    def leaky(*arguments):
        settings = honest(*arguments)
        settings["HostConfig"]["Tmpfs"] = {"/oracle": ""}
        return settings

    monkeypatch.setattr(backend, "job_settings", leaky)
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, pytest.raises(MachineError, match="undeclared mount at /oracle"):
            box.run(bash(tools, "echo started", channel=theirs))
        assert ours.recv(100) == b""


@pytest.fixture
def bare_root(api, tools, tmp_path):
    """A root of this test's own, with `echo` and no shell."""
    source = tools.python().folder
    programs = ["lib64/ld-linux-x86-64.so.2", "lib64/libc.so.6", "opt/env/bin/echo"]
    contents = {path.encode(): (source / path).read_bytes() for path in programs}
    root = tree_of(
        tmp_path / "root",
        [
            *(Entry(point[1:].encode(), Kind.FOLDER) for point in MOUNT_POINTS),
            *(Entry(path, Kind.EXECUTABLE, len(data), chunks=[data]) for path, data in contents.items()),
            file_entry(b"etc/passwd", b"sandbox:x:1000:1000::/home/sandbox:\n"),
            file_entry(b"unique\xff", os.urandom(16)),
        ],
    )
    yield root
    with contextlib.suppress(docker.errors.NotFound):
        # An ended job's container is removed in the background.
        image = api.inspect_image(f"{REPOSITORY}:{to_hex(root.digest)}")["Id"]
        wait_until(lambda: image not in {each["ImageID"] for each in api.containers(all=True)})
        api.remove_image(f"{REPOSITORY}:{to_hex(root.digest)}")


@pytest.mark.parametrize("has_shell", [True, False])
def test_the_probe_refuses_a_network(api, box, tools, bare_root, monkeypatch, has_shell):
    network = api.create_network(f"ambit-replay-test-{os.urandom(6).hex()}", internal=True)["Id"]
    honest = backend.job_settings

    def leaky(*arguments):
        settings = honest(*arguments) | {"NetworkDisabled": False}
        settings["HostConfig"]["NetworkMode"] = network
        return settings

    monkeypatch.setattr(backend, "job_settings", leaky)
    try:
        with pytest.raises(MachineError, match=r"not sealed.*network interface"):
            box.run(Job(tools.python() if has_shell else bare_root, ["echo"], LIMITS, variables=PATH))
    finally:
        api.remove_network(network)


def test_a_root_without_a_shell_runs_and_a_moved_tag_does_not(api, box, tools, bare_root, large):
    box.run(bash(tools, "true"))
    api.tag(f"{REPOSITORY}:{to_hex(tools.python().digest)}", REPOSITORY, to_hex(bare_root.digest))

    # Its overlay is mounted twice, the first time for the shell that is not there.
    echoed = box.run(Job(bare_root, ["echo", "hello"], LIMITS, [Mount("/workspace", large, True)], PATH))
    assert (echoed.exit_code, echoed.stdout.kept) == (0, b"hello\n")
    assert "no shell" in echoed.probe.method
    # The image that the tag was moved to has this program.
    assert box.run(Job(bare_root, ["true"], LIMITS, variables=PATH)).exit_code == 127


def test_a_root_is_imported_once(api, box, tools, tmp_path):
    box.run(bash(tools, "true"))
    unreadable = Tree(tools.python().digest, tmp_path / "absent")
    with contextlib.closing(DockerSandbox(tools, tmp_path)) as later:
        # Two workers that start on a cold engine may each import it, so the images' ids can differ.
        images = later._images.provide(unreadable), box._images.provide(tools.python())
    layers = [api.inspect_image(each)["RootFS"] for each in images]
    assert layers[0] == layers[1]


def test_the_shell_passes_on_arguments_and_variables_exactly(box, tools):
    words = ["", "a b", "it's $HOME `x` *", "\n", "caf\udce9"]
    variables = PATH | {"UID": "7", "a-b": "c", "IFS": "x", "_status": "'", "LC_ALL": "absent"}
    program = "import os, sys; print(ascii((sys.argv[1:], dict(os.environ))))"
    outcome = box.run(Job(tools.python(), ["python", "-c", program, *words], LIMITS, variables=variables))
    seen_words, seen_variables = eval(outcome.stdout.kept)
    assert (seen_words, outcome.stderr.kept) == (words, b"")
    assert variables.items() <= seen_variables.items()


@pytest.mark.parametrize("argument", ["x" * 200_000, "\0"], ids=["huge", "nul"])
def test_an_argument_that_no_program_can_take_is_the_jobs_failure(box, tools, argument):
    assert box.run(Job(tools.python(), ["echo", argument], LIMITS, variables=PATH)).exit_code == 126


@pytest.mark.parametrize("folder", ["/tmp", "/workspace"])
def test_deleted_files_that_are_still_open_count_against_the_disk_limit(box, tools, large, folder):
    script = f"""
        exec 3>{folder}/x; rm {folder}/x
        for _ in {{1..40}}; do head -c 20M /dev/zero >&3; sleep .1; done; sleep 50
    """
    assert box.run(bash(tools, script, mounts=[Mount("/workspace", large, True)])).limit == "disk"


@pytest.mark.parametrize("mountable", [True, False])
def test_a_large_base_is_overlaid_or_else_copied(api, tools, large, tmp_path, monkeypatch, mountable):
    if not mountable:
        monkeypatch.setattr(job_folders, "_OVERLAY_OPTIONS", "index=unknown")
    captured = Captured()
    mounts = [Mount("/workspace", large, True, None, captured)]
    with contextlib.closing(DockerSandbox(tools, tmp_path)) as sandbox:
        file_system = printed(sandbox.run(bash(tools, "stat -f -c %T .; rm 7", mounts=mounts)))
    assert (file_system == "overlayfs\n") == mountable
    assert captured.entries == [(b"7", ("deleted", b""))]
    assert belongings(api, sandbox._engine.owner) == ([], [])


def test_changes_laid_in_an_upper_folder_show_and_return_as_on_a_copy(box, tools, tmp_path, monkeypatch):
    chance = random.Random(7)
    trials = [b"%d/" % number for number in range(60)]
    files = [b"a/a/a", b"a/a/c", b"a/a.b", b"a/c/a", b"a.b", b"c/a/c", b"c/c"]
    base = tree_of(tmp_path / "base", [file_entry(trial + path, b"x") for trial in trials for path in files])
    changes = []
    for trial in trials:
        for _ in range(8):
            path = trial + b"/".join(chance.choices([b"a", b"a.b", b"c"], k=chance.randint(1, 3)))
            choices = [file_entry(path, b"x"), file_entry(path, b"y"), Entry(path, Kind.LINK, target=b"c")]
            change = chance.choice([*choices, Entry(path, Kind.FOLDER), *[Entry(path, Kind.DELETED)] * 3])
            # No tree names as a file what it has already used as a folder.
            if not any(
                each.path.startswith(path + b"/") or (each.path, each.kind) == (path, Kind.FOLDER)
                for each in changes
            ):
                changes.append(change)
    copy = shutil.copytree(base.folder, tmp_path / "copy")
    apply_changes(changes, copy)

    monkeypatch.setattr(backend, "is_large", lambda _: True)
    captured = Captured()
    mounts = [Mount("/workspace", base, True, lambda: changes, captured)]
    outcome = box.run(bash(tools, "stat -f -c %T .; shopt -s globstar; printf '%s\\n' **", mounts=mounts))
    file_system, *listed = printed(outcome).encode().split()
    assert file_system == b"overlayfs"
    assert sorted(listed) == sorted(entry.path for entry in walk(copy))
    assert captured.entries == described(changes_between(base.folder, copy))


def test_ended_jobs_are_cleared_up_without_waiting_for_the_close(api, box, tools, large):
    box.run(bash(tools, "true", mounts=[Mount("/workspace", large, True)]))
    wait_until(lambda: list(map(len, belongings(api, box._engine.owner))) == [1, 2])
    wait_until(lambda: box._volume_container.ask("measure", folders=[MEMORY], ceiling=None)["used"] == 0)


def test_closing_stops_jobs_and_leaves_nothing(api, tools, tmp_path):
    oracle = tree_of(tmp_path / "oracle", [file_entry(b"answer", b"42")])
    with contextlib.closing(DockerSandbox(tools, tmp_path / "scratch")) as sandbox:
        with running(sandbox, tools, mounts=[Mount("/oracle", oracle)], ports={80: tmp_path}) as outcome:
            assert list(map(len, belongings(api, sandbox._engine.owner))) == [3, 2]
            sandbox.close()
        assert outcome.result().ending == "stopped"
    assert belongings(api, sandbox._engine.owner) == ([], [])
    assert not list((tmp_path / "scratch").rglob("*.owner"))


KILLED_COMMAND = """
import sys
from pathlib import Path
from ambit_replay.sandbox.base import Job, Limits
from ambit_replay.sandbox.docker.backend import DockerSandbox
from ambit_replay.store.trees.entries import Tree

class Toolbox:
    def python(self):
        return Tree(sys.argv[1], Path(sys.argv[2]))

sandbox = DockerSandbox(Toolbox(), Path(sys.argv[3]))
print(sandbox._engine.owner, flush=True)
limits = Limits(60, 2**28, 32, 2**20, 2**20)
sandbox.run(Job(Toolbox().python(), ["sh", "-c", "echo; sleep 60"], limits, interactive=True))
"""


@pytest.mark.parametrize("machine", ["same", "another"])
def test_a_killed_commands_orphans_are_removed_and_a_live_commands_are_spared(
    api, box, tools, tmp_path, machine
):
    root = tools.python()
    arguments = [sys.executable, "-c", KILLED_COMMAND, root.digest, root.folder, tmp_path / "same"]
    with running(box, tools) as live:
        with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as command:
            try:
                owner = command.stdout.readline().strip().decode()
                assert command.stdout.readline() == b"\n"
                assert list(map(len, belongings(api, owner))) == [2, 2]
            finally:
                command.send_signal(signal.SIGKILL)
        if machine == "another":
            # With no lock to go by, a command is dead once its keeper is. That alone removes its trees.
            wait_until(lambda: not belongings(api, owner)[1])
        DockerSandbox(tools, tmp_path / machine).close()
        assert belongings(api, owner) == ([], [])
    assert live.result().exit_code == 0


def test_another_machines_keeper_that_is_about_to_start_is_spared(api, box, tools, tmp_path):
    other = Engine(os.urandom(12).hex())
    volume_container = other.create("keeper", sealed_settings(box._images.provide(tools.python()), ["true"]))
    try:
        DockerSandbox(tools, tmp_path).close()
        assert other.inspect(volume_container)["State"]["Status"] == "created"
    finally:
        other.remove(volume_container)


def test_a_lost_keeper_fails_its_job_and_is_replaced(api, box, tools):
    with pytest.raises(MachineError, match="keeper"), running(box, tools):
        box._volume_container.close()
    assert box.run(bash(tools, "true")).exit_code == 0


def test_a_connection_that_nobody_reads_holds_up_no_other(box, tools, tmp_path):
    program = """
import contextlib, socket
stalled = socket.create_connection(("127.0.0.1", 80), timeout=0.3)
with contextlib.suppress(TimeoutError):
    while True:
        stalled.send(bytes(2**16))
print(socket.create_connection(("127.0.0.1", 81)).makefile().read())
"""

    def greet(listener):
        with listener.accept()[0] as connection:
            connection.sendall(b"hello")

    ports = {80: tmp_path / "a", 81: tmp_path / "b"}
    with (
        socket.create_server(str(ports[80]), family=socket.AF_UNIX),
        socket.create_server(str(ports[81]), family=socket.AF_UNIX) as listener,
    ):
        threading.Thread(target=greet, args=(listener,), daemon=True).start()
        outcome = box.run(Job(tools.python(), ["python", "-c", program], LIMITS, variables=PATH, ports=ports))
    assert outcome.stdout.kept == b"hello\n"


def test_a_kill_for_memory_is_seen_though_the_engine_is_late_to_tell_of_it(box, tools, monkeypatch):
    final_state, has_event = JobContainer._final_state, JobContainer._has_memory_event
    too_early = iter([True])
    monkeypatch.setattr(JobContainer, "_final_state", lambda self: final_state(self) | {"OOMKilled": False})
    monkeypatch.setattr(
        JobContainer, "_has_memory_event", lambda self: not next(too_early, False) and has_event(self)
    )
    outcome = box.run(bash(tools, "exec python -c 'held = b\"x\" * 2**30'"))
    assert (outcome.ending, outcome.limit) == ("limit", "memory")
