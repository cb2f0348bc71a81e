"""A job's first process, which mounts the job's files, starts its command and then only reaps.

It says three things on its socket: why the job cannot start, if so; the descriptor on which the command's
paused system calls arrive; and the command's exit code.
"""

import contextlib
import errno
import itertools
import os
import resource
import socket
from collections.abc import Sequence

from ambit_replay.sandbox.bubblewrap.launcher import kernel, seccomp
from ambit_replay.sandbox.bubblewrap.launcher.memory import TIGHT_MEMORY_BYTES
from ambit_replay.sandbox.bubblewrap.launcher.messages import send
from ambit_replay.sandbox.bubblewrap.launcher.paths import STAGE
from ambit_replay.sandbox.machine.supervisor import calls, ids
from ambit_replay.sandbox.machine.supervisor.children import cause_of, start_child
from ambit_replay.sandbox.machine.supervisor.messages import CANNOT_RUN, NOT_FOUND, Place, Request

# Docker's default set, less MKNOD. The network is not the job's own, so NET_RAW opens no raw socket, which
# would read the oracle's traffic. But without it, Debian's `ping` would not even start.
_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "NET_RAW": 13,
    "SYS_CHROOT": 18,
    "AUDIT_WRITE": 29,
    "SETFCAP": 31,
}
# The kernel refuses a process only past the limit, where it will be seen.
_SPARE_PROCESSES = 2
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class NoMountPointError(Exception):
    """An earlier job removed a folder at which this one has a mount."""


def folder_of(place: Place) -> str:
    return f"{STAGE}/{place['store']}/{place['number']}"


def main(
    request: Request, store: str, first_id: int, processors: int, streams: Sequence[int], peer: socket.socket
) -> None:
    """Run as process 1 of the job's namespace, until no other is left."""
    try:
        settings = _enter_root(request, store)
    except NoMountPointError as error:
        send(peer, {"refusal": f"{error} is no longer a folder"})
        return
    except OSError as error:
        send(peer, {"failure": cause_of(error)})
        return

    def start() -> None:
        try:
            _give_up_privilege(request, first_id, settings)
            listener = kernel.listen_to_system_calls(_pausing_filter(request, processors))
        except OSError as error:
            send(peer, {"failure": cause_of(error)})
            return
        send(peer, {}, [] if listener is None else [listener])
        if listener is not None:
            os.close(listener)
        if peer.recv(1):
            _run_command(request, streams)

    command = start_child(start, [*streams, settings, peer.fileno()])
    for descriptor in {*streams, settings}:
        os.close(descriptor)
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == command:
                code = os.waitstatus_to_exitcode(status)
                send(peer, code if code >= 0 else 128 - code)
                command = 0


def _enter_root(request: Request, store: str) -> int:
    """Mount the job's files and make them `/`. Returns the kernel's settings, as a writable folder."""
    kernel.unshare(kernel.NEW_MOUNTS | calls.NEW_MESSAGES | calls.NEW_CGROUPS)
    top, *places = request["places"]
    root = f"{folder_of(top)}/merged"
    for target, writable in request["pinned"].items():
        _bind(root + target, root, target, writable=writable)
    for place in places:
        _bind(f"{folder_of(place)}/merged", root, place["target"], writable=place["writable"])
    _bind(f"{store}/sys", root, "/sys", writable=False)
    kernel.bind(f"{store}/dev", f"{root}/dev", kernel.RECURSIVE)
    kernel.mount("proc", f"{root}/proc", kernel.NO_SETUID | kernel.NO_DEVICES | kernel.NO_PROGRAMS)
    settings = os.open(f"{root}/proc/sys", os.O_PATH)
    _bind(f"{root}/proc/sys", root, "/proc/sys", writable=False)
    kernel.bind(f"{store}/cpuinfo", f"{root}/proc/cpuinfo")
    # This lists the names of the user's keys, whatever the namespace.
    if os.path.exists(f"{root}/proc/keys"):
        kernel.bind("/dev/null", f"{root}/proc/keys")
    calls.change_root(root)
    return settings


def _bind(source: str, root: str, target: str, *, writable: bool) -> None:
    """Mount a folder at a target that is reached through no link, whatever other jobs do meanwhile."""
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, folder := os.open(root, os.O_PATH))
        try:
            for name in target.split("/")[1:]:
                folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                cleanup.callback(os.close, folder)
            calls.bind_onto(source, folder, writable=writable)
        except (FileNotFoundError, NotADirectoryError):
            raise NoMountPointError(target) from None


def _give_up_privilege(request: Request, first_id: int, settings: int) -> None:
    # If the host itself runs out of memory, the job should be the first to go.
    with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")
    # The limit on processes counts for each user apart. But a user namespace as a whole is held to the limit
    # that its maker had, so the job runs in a second one, whose maker has no other process.
    ids.become_root_of(ids.machine_namespace(first_id))
    most, ceiling = request["processes"] + _SPARE_PROCESSES, resource.getrlimit(resource.RLIMIT_NPROC)[1]
    most = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
    resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    ids.become_root_of(ids.machine_namespace(0))
    # Every other kind of namespace needs a capability that only a new user namespace could give.
    with open(os.open("user/max_user_namespaces", os.O_WRONLY, dir_fd=settings), "wb", buffering=0) as file:
        file.write(b"0")
    os.close(settings)
    for number in itertools.count():
        if number not in _CAPABILITIES.values() and not calls.drop_capability(number):
            return


def _pausing_filter(request: Request, processors: int) -> bytes:
    return seccomp.build_pausing_filter(
        os.uname().machine,
        at_writes=request["memory"] < TIGHT_MEMORY_BYTES,
        at_affinity=os.sched_getaffinity(0) != set(range(processors)),
        at_renames=True,
    )


def _run_command(request: Request, streams: Sequence[int]) -> None:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    if request["terminal"]:
        os.login_tty(os.dup(0))
    else:
        os.setsid()
    code = CANNOT_RUN
    try:
        os.chdir(request["working_folder"])
        code = NOT_FOUND
        _execute(request["command"], request["variables"])
    except (OSError, ValueError) as error:
        os.write(2, f"cannot run: {cause_of(error)}\n".encode(errors="replace"))
        os._exit(code if isinstance(error, FileNotFoundError) else CANNOT_RUN)


def _execute(command: Sequence[str], variables: dict[str, str]) -> None:
    """Do what execvp does. Python's own imports a module, which must not happen in a job's root."""
    name = command[0] if command else ""
    folders = variables.get("PATH", _DEFAULT_PATH).split(":") if name else []
    failure: OSError = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    for program in [name] if "/" in name else [os.path.join(folder, name) for folder in folders]:
        try:
            os.execve(program, list(command), variables)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                os.execve("/bin/sh", ["/bin/sh", program, *command[1:]], variables)
            failure = error
    raise failure
