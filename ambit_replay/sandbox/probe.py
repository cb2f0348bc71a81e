"""Deciding whether what was seen of a sandbox is sealed. Each back end does its own looking."""

import re
from collections.abc import Iterable

from ambit_replay.errors import MachineError
from ambit_replay.formats.sandbox import SealProbe
from ambit_replay.sandbox.base import HOME, Job

LOOPBACK = "lo"
# A kernel with a tunnel driver puts that driver's unconfigured device in every network namespace.
_IDLE_TUNNELS = frozenset(
    {"erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0", "tunl0"}
)
_KERNEL_FOLDERS = ("/dev/", "/proc/", "/sys/")
_ESCAPE = re.compile(r"\\([0-7]{3})")


def check_seal(
    job: Job,
    *,
    interfaces: Iterable[str],
    routes: Iterable[str],
    mounts: Iterable[str],
    method: str,
    own_mounts: Iterable[str] = (),
) -> SealProbe:
    """The record of a sealed sandbox, or `MachineError` naming each way in which it is not sealed.

    `mounts` are mount points, and `own_mounts` those that the back end adds to every job. What lies below
    `/dev`, `/proc` and `/sys` varies with the kernel, so it is allowed and left out of the record.
    """
    seen_interfaces = set(interfaces) - _IDLE_TUNNELS
    seen_routes = sorted(routes)
    seen_mounts = {point for point in mounts if not point.startswith(_KERNEL_FOLDERS)}
    declared = {mount.target for mount in job.mounts}
    allowed = {"/", "/dev", "/proc", "/sys", "/tmp", HOME, *declared, *own_mounts}
    faults = [
        *(f"it has the network interface {name}" for name in sorted(seen_interfaces - {LOOPBACK})),
        *(f"it has the route {route}" for route in seen_routes),
        *(f"it has an undeclared mount at {point}" for point in sorted(seen_mounts - allowed)),
        *(f"nothing is mounted at {point}" for point in sorted({"/", *declared} - seen_mounts)),
    ]
    if LOOPBACK not in seen_interfaces:
        faults.append("no loopback interface was seen")
    if faults:
        raise MachineError(
            f"The sandbox is not sealed, so the command was not started: {'; '.join(faults)}.",
            "Try the other sandbox with --sandbox, and run `ambit-replay doctor`.",
        )
    return SealProbe(interfaces=(LOOPBACK,), routes=(), mounts=tuple(sorted(seen_mounts)), method=method)


def parse_interfaces(net_dev: str) -> list[str]:
    """The names in the text of `/proc/net/dev`."""
    return [line.partition(":")[0].strip() for line in net_dev.splitlines() if ":" in line]


def parse_routes(route: str, ipv6_route: str) -> list[str]:
    """The routes that do not lead to loopback, from `/proc/net/route` and `/proc/net/ipv6_route`."""
    found = [(row[1], row[0]) for row in map(str.split, route.splitlines()[1:]) if len(row) > 1]
    found += [(row[0], row[-1]) for row in map(str.split, ipv6_route.splitlines()) if row]
    return [f"to {destination} on {device}" for destination, device in found if device != LOOPBACK]


def parse_mounts(mountinfo: str) -> list[str]:
    """The mount points in the text of `/proc/PID/mountinfo`."""
    points = (line.split(" ", 5)[4] for line in mountinfo.split("\n") if line)
    return [_ESCAPE.sub(lambda code: chr(int(code[1], 8)), point) for point in points]
