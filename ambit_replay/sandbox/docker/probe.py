"""The seal probe, and how a command is started after it.

A container's first process is the root's `/bin/sh`, of which only built-in commands are used. It reports
the kernel's tables of interfaces, routes and mounts, and starts the command only when the runner has
checked them. It stays to collect orphans, and when it ends the kernel kills whatever is left. A root with
no working shell is probed from the engine's description of the container, and the record says so.
"""

import os
import re
import shlex

from ambit_replay.formats.sandbox import SealProbe
from ambit_replay.sandbox.base import FIXED_VARIABLES, Job
from ambit_replay.sandbox.docker.engine import Engine, Settings
from ambit_replay.sandbox.docker.settings import allowed_processes
from ambit_replay.sandbox.probe import LOOPBACK, check_seal, parse_interfaces, parse_mounts, parse_routes

CANNOT_RUN, NOT_FOUND = 126, 127
REPORT_END = b"#end#"
MAX_REPORT_BYTES = 2**20
RELEASE = b"\n"
_SECTION_END = "#section#"
# The shell's own remarks, such as "Killed", are not the job's output. If the command leaves too many
# processes, the shell holds them still until the engine has counted them.
_SCRIPT = f"""
exec 3>&2 2>/dev/null
_report=
for _table in net/dev net/route net/ipv6_route self/mountinfo; do
    while IFS= read -r _line; do _report="$_report$_line
"; done </proc/$_table
    _report="$_report{_SECTION_END}"
done
printf %s "$_report{REPORT_END.decode()}"
read -r _line || exit 125
umask 022
trap : INT QUIT
(eval "$1")
_status=$?
while [ "$_most" ] && set -- /proc/[0-9]*/task/* && [ $# -gt "$_most" ]; do kill -STOP -1; done
exit $_status
"""
# The kernel's limit on one argument, and a little under its usual limit on all of them.
_MAX_WORD_BYTES, _MAX_COMMAND_BYTES = 2**17 - 1, 2**21 - 2**16
# So many characters fit in one variable, at four bytes each.
_PIECE = 30_000
_SHELL_NAME = re.compile(r"(?!(E?UID|PPID)\Z)[A-Za-z_][A-Za-z0-9_]*")
_NETWORK_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
_PODMAN_MOUNTS = ("/etc/group", "/etc/passwd", "/run", "/run/.containerenv", "/run/secrets", "/var/tmp")


def gated_start(job: Job, *, counted: bool) -> Settings:
    """Return the settings that hold a command back until the seal probe has passed.

    `counted` is whether the engine can count processes. The script and the command travel in variables,
    so that `ps` prints the same short line for the first process of every job.
    """
    most_processes = str(allowed_processes(job.limits)) if counted else ""
    # Variables are set after the probe, so that none, such as LD_PRELOAD, can act on it.
    variables = {**FIXED_VARIABLES, **job.variables}
    late = {name: value for name, value in variables.items() if _SHELL_NAME.fullmatch(name)}
    words = [
        f"cd -P {_quote(job.working_folder)} 2>&3 || exit {CANNOT_RUN};",
        "unset OLDPWD PATH SHLVL; PATH=/bin:/usr/bin; command export",
        *(_quote(f"{name}={value}") for name, value in late.items()),
        "; exec",
        *map(_quote, job.command),
        "2>&3 3>&-",
    ]
    line = " ".join(words)
    pieces = {f"_piece{start}": line[start : start + _PIECE] for start in range(0, len(line), _PIECE)}
    joined = "".join(f"${name}" for name in pieces)
    opening = f'set -- "{joined}"; unset _gate _most {" ".join(pieces)}; _most={most_processes}'
    early = {name: value for name, value in variables.items() if name not in late}
    return {
        "Entrypoint": ["/bin/sh", "-c", 'eval "$_gate"'],
        "Env": [f"{name}={value}" for name, value in (early | pieces | {"_gate": opening + _SCRIPT}).items()],
    }


def direct_start(job: Job) -> Settings:
    """Return the settings that start a command in a root without a shell, under the engine's init."""
    variables = {**FIXED_VARIABLES, **job.variables}
    return {
        "Entrypoint": list(job.command),
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "WorkingDir": job.working_folder,
    }


def refusal(job: Job) -> int | None:
    """The exit code of a command that could not even be handed to the container."""
    if not job.command or job.command[0].startswith("-"):
        return NOT_FOUND
    words = [*job.command, *(f"{name}={value}" for name, value in job.variables.items())]
    whole = "".join(gated_start(job, counted=True)["Env"]).encode(errors="replace")
    longest = max(len(word.encode(errors="replace")) for word in words)
    too_long = longest > _MAX_WORD_BYTES or len(whole) + 9 * len(words) > _MAX_COMMAND_BYTES
    return CANNOT_RUN if too_long or b"\0" in whole else None


def _quote(word: str) -> str:
    """Quote a word for the shell.

    JSON cannot carry bytes that are not UTF-8, so the shell makes those.
    """
    return re.sub(
        "[\udc80-\udcff]",
        lambda byte: f"'\"$(printf '\\{os.fsencode(byte[0])[0]:o}')\"'",
        shlex.quote(word),
    )


def probe_report(engine: Engine, job: Job, report: bytes) -> SealProbe:
    """Check the seal from what the probe read inside the container."""
    sections = report.decode(errors="replace").replace("\r\n", "\n").split(_SECTION_END)
    devices, routes, ipv6_routes, mounts = [*sections, "", "", ""][:4]
    return check_seal(
        job,
        interfaces=parse_interfaces(devices),
        routes=parse_routes(routes, ipv6_routes),
        mounts=parse_mounts(mounts),
        method="read from /proc inside the container, before the command was released",
        own_mounts=_NETWORK_FILES + (_PODMAN_MOUNTS if engine.is_podman else ()),
    )


def probe_description(engine: Engine, job: Job, container: str) -> SealProbe:
    """Check the seal from the engine's description of the container."""
    description = engine.inspect(container)
    network = description["HostConfig"]["NetworkMode"]
    if network.startswith("container:"):
        network = engine.inspect(network.removeprefix("container:"))["HostConfig"]["NetworkMode"]
    return check_seal(
        job,
        interfaces=[LOOPBACK] if network == "none" else [LOOPBACK, f"of the {network} network"],
        routes=(),
        mounts=["/", *(mount["Destination"] for mount in description["Mounts"])],
        method="read from the engine's description of the container, as the root has no shell",
        own_mounts=_NETWORK_FILES,
    )
