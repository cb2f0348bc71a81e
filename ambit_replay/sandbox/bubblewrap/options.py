"""The options that bubblewrap is given for a job."""

import os

from ambit_replay.sandbox.base import FIXED_VARIABLES, HOST_NAME, Job
from ambit_replay.sandbox.bubblewrap.launcher.paths import CPUINFO, ROOT

# bubblewrap takes 9,000 arguments, its own options included. The limits on bytes are the kernel's.
MOST_WORDS = 8900
_MOST_WORD_BYTES = 2**17 - 1
_MOST_COMMAND_BYTES = os.sysconf("SC_ARG_MAX") - 2**12
_BYTES_PER_WORD = 9
_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup")


def why_unrunnable(job: Job) -> str | None:
    """Why the job's command cannot even be handed to bubblewrap, if it cannot."""
    settings = [f"{name}={value}" for name, value in job.variables.items()]
    try:
        words = [os.fsencode(word) for word in (*job.command, *settings, job.working_folder)]
    except UnicodeEncodeError:
        return "the command or a variable is not valid Unicode"
    if not job.command:
        return "the command is empty"
    if any(not name or "=" in name for name in job.variables):
        return "the name of a variable is empty or holds '='"
    # NUL separates options, so one inside a value would begin another.
    if any(b"\0" in word for word in words):
        return "the command or a variable holds a NUL character"
    if (
        len(job.command) + 3 * len(settings) > MOST_WORDS
        or max(map(len, words)) > _MOST_WORD_BYTES
        or sum(len(word) + _BYTES_PER_WORD for word in words) > _MOST_COMMAND_BYTES
    ):
        return "the command and its variables are too long"
    return None


def bubblewrap_options(job: Job, *, has_terminal: bool) -> list[str]:
    """Return bubblewrap's options for a job that `why_unrunnable` has accepted."""
    options = [*_NAMESPACES, "--disable-userns", "--hostname", HOST_NAME]
    if not job.network:
        options.append("--unshare-net")
    if not has_terminal:
        options.append("--new-session")
    # The launcher has mounted all else, and allows devices only in /dev.
    options += ["--dev-bind", ROOT, "/", "--proc", "/proc", "--ro-bind", CPUINFO, "/proc/cpuinfo"]
    options += ["--chdir", job.working_folder]
    for name, value in {**FIXED_VARIABLES, **job.variables}.items():
        options += ["--setenv", name, value]
    return options
