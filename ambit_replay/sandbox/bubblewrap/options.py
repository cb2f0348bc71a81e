"""The options that bubblewrap is given for a job."""

import os

from ambit_replay.errors import InputError
from ambit_replay.sandbox.bubblewrap.launcher.paths import EMPTY_FILE, LOCKED_FOLDER, ROOT
from ambit_replay.sandbox.contract import FIXED_VARIABLES, HOST_NAME, Job

_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup")
# It lists the names of the user's keys, whatever the namespace.
_HIDDEN_FILES = tuple(filter(os.path.exists, ["/proc/keys"]))


def bubblewrap_options(job: Job, *, has_terminal: bool, as_host_root: bool) -> list[str]:
    options = [*_NAMESPACES, "--disable-userns", "--hostname", HOST_NAME]
    if not job.network:
        options.append("--unshare-net")
    if not has_terminal:
        options.append("--new-session")
    # The launcher has mounted all else, and allows devices only in /dev.
    options += ["--dev-bind", ROOT, "/", "--proc", "/proc"]
    # Process 1 is bubblewrap itself, whose program and libraries have host paths.
    options += ["--ro-bind", LOCKED_FOLDER, "/proc/1"]
    for path in _HIDDEN_FILES:
        options += ["--ro-bind", EMPTY_FILE, path]
    if as_host_root:
        # Root owns the kernel's files there, and an owner needs no capability to change them.
        options += ["--remount-ro", "/proc"]
    options += ["--chdir", job.working_folder]
    for name, value in {**FIXED_VARIABLES, **job.variables}.items():
        if not name or "=" in name:
            raise InputError(f"{name!r} cannot be the name of a variable.")
        options += ["--setenv", name, value]
    # NUL separates options, so one inside a value would begin another.
    if not job.command or "\0" in "".join((*options, *job.command)):
        raise InputError("A command cannot be empty, and neither it nor a variable can hold a NUL character.")
    return options
