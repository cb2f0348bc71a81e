"""Entering the launcher's namespaces, then giving each job a thread."""

import _thread
import contextlib
import os
import select
import socket

from . import job, kernel, stage
from .inherited import set_what_jobs_inherit
from .messages import Greeting, receive, send


def main(user: int, mount_points: list[str], mtime: int) -> None:
    """Run the launcher.

    Standard input is the socket to the runner. The launcher and all its jobs end when that does.
    """
    runner = socket.socket(fileno=0)
    try:
        # A fork of the runner could keep the socket open after the runner's death.
        runner_process = kernel.open_process(os.getppid())
        _enter_namespaces(user)
        set_what_jobs_inherit()
        stage.prepare(mount_points, mtime)
    except OSError as error:
        send(runner, error.strerror or str(error))
        return
    send(runner, Greeting(writable_overlays=stage.has_writable_overlays()))
    # Keeping the low numbers taken lets a job's descriptors be moved there in any order.
    while os.dup(2) < job.RESERVED_DESCRIPTORS:
        pass
    with contextlib.suppress(EOFError, ConnectionError):
        while runner_process not in select.select([runner.fileno(), runner_process], [], [])[0]:
            request, (peer, *streams) = receive(runner)
            _thread.start_new_thread(job.serve, (socket.socket(fileno=peer), request, streams))
    os._exit(0)


def _enter_namespaces(user: int) -> None:
    """Become process 1 of a new namespace, so that the kernel kills every job when this process ends."""
    host_user, host_group = os.geteuid(), os.getegid()
    with contextlib.suppress(PermissionError):
        os.setgroups([])
    kernel.unshare(kernel.NEW_USERS | kernel.NEW_MOUNTS | kernel.NEW_PROCESSES)
    maps = {"setgroups": "deny", "uid_map": f"{user} {host_user} 1", "gid_map": f"{user} {host_group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())
    if child := os.fork():
        os.close(0)
        os.waitpid(child, 0)
        os._exit(0)
    kernel.mount("proc", "/proc", kernel.NO_SETUID | kernel.NO_DEVICES | kernel.NO_PROGRAMS)
