"""What the engine is asked for. Every container starts from the same sealed settings."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ambit_replay.formats.sandbox import Limit
from ambit_replay.sandbox.base import HOST_NAME, USER_ID, Job, Limits
from ambit_replay.sandbox.docker.engine import Engine, Settings

# The runtime needs this much of each to start a container at all.
_LEAST_MEMORY = 16 * 2**20
_LEAST_PROCESSES = 16
# The kernel refuses a process only past the limit, where it is seen even after the command has exited.
_SPARE_PROCESSES = 2
_MACHINE_CAPABILITIES = """
    CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_ADMIN SETFCAP SETGID SETUID
    SYS_ADMIN SYS_CHROOT SYS_PTRACE
"""
# This replaces the engine's own list, so it repeats it.
_MASKED_PATHS = (
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
)


@dataclass(frozen=True)
class Binding:
    """A folder mounted in a container.

    `source` is a path in the engine's own storage, or the name of a volume.
    """

    source: str
    target: str
    writable: bool = False
    is_volume: bool = False

    @property
    def settings(self) -> Settings:
        kind = {"Type": "volume", "VolumeOptions": {"NoCopy": True}} if self.is_volume else {"Type": "bind"}
        return {**kind, "Source": self.source, "Target": self.target, "ReadOnly": not self.writable}


def sealed_settings(image: str, command: Iterable[str]) -> Settings:
    """Return the isolation settings that every container starts from."""
    return {
        "Image": image,
        "Entrypoint": list(command),
        "User": f"{USER_ID}:{USER_ID}",
        "Hostname": HOST_NAME,
        "WorkingDir": "/",
        "AttachStdin": True,
        "AttachStdout": True,
        "AttachStderr": True,
        "OpenStdin": True,
        "StdinOnce": True,
        # The container gets an empty network namespace either way. This spares setting up nothing in it.
        "NetworkDisabled": True,
        "HostConfig": {
            "NetworkMode": "none",
            "IpcMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none"},
            "MaskedPaths": (*_MASKED_PATHS, "/sys"),
            "Init": False,
        },
    }


def job_settings(
    job: Job, image: str, bindings: Iterable[Binding], relay: str | None, seccomp: str
) -> Settings:
    """Return a job's container settings, except for how its command is started."""
    settings = sealed_settings(image, ())
    settings["HostConfig"]["SecurityOpt"].append(f"seccomp={seccomp}")
    memory = max(job.limits.memory, _LEAST_MEMORY)
    settings["HostConfig"] |= {
        "Memory": memory,
        "MemorySwap": memory,
        "PidsLimit": max(allowed_processes(job.limits) + _SPARE_PROCESSES, _LEAST_PROCESSES),
        "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
        # A job's /sys is one of its bindings, but the engine still mounts the cgroups below it.
        "MaskedPaths": (*_MASKED_PATHS, "/sys/fs/cgroup"),
        "Mounts": [binding.settings for binding in bindings],
    }
    if job.network:
        settings["NetworkDisabled"] = False
        settings["HostConfig"]["NetworkMode"] = "host"
    elif relay:
        # The host name comes with the relay's namespace.
        settings |= {"NetworkDisabled": False, "Hostname": ""}
        settings["HostConfig"]["NetworkMode"] = f"container:{relay}"
    return settings


def allow_machine(settings: Settings, trees: Iterable[Binding], seccomp: str, *, is_podman: bool) -> None:
    """Let a helper build a machine. It passes none of this on to a job."""
    settings["HostConfig"] |= {
        "CapAdd": _MACHINE_CAPABILITIES.split(),
        # The engine's AppArmor and SELinux rules forbid mounts, and no-new-privileges would disable `su`.
        "SecurityOpt": [f"seccomp={seccomp}", "apparmor=unconfined", "label=disable"]
        + (["unmask=ALL"] if is_podman else []),
        # In a rootless engine, a `/proc` with any part covered cannot be mounted afresh.
        "MaskedPaths": ["/sys/firmware"],
        "ReadonlyPaths": [],
        "PidsLimit": -1,
        "Mounts": [binding.settings for binding in trees],
    }


def confine_to_processors(settings: Settings, count: int, available: Sequence[int]) -> None:
    """Let a job run on only `count` of the engine's processors, where it has more."""
    if count < len(available):
        # At random, so that jobs at once do not all share the same ones.
        settings["HostConfig"]["CpusetCpus"] = ",".join(map(str, sorted(random.sample(available, count))))


def allowed_processes(limits: Limits) -> int:
    """Return the container's limit on processes, which allows for our own first one."""
    return limits.processes + 1


def enforcement(engine: Engine) -> dict[Limit, str]:
    """How each limit is held. A rootless engine may have no cgroups."""
    info, memory = engine.info, "capped by a cgroup of at least 16 MiB, /dev/shm included"
    if engine.is_podman and engine.version["Version"].startswith("4."):
        memory += "; the engine does not report the kill, which shows as the job's own exit"
    else:
        memory += "; the engine reports the kill"
    if not info.get("SwapLimit"):
        memory += "; swap is not counted"
    processes = "capped by a cgroup, threads included; sampled by the engine, and killed when over"
    return {
        "seconds": "killed at the deadline, counted from the command's start",
        "memory": memory if info.get("MemoryLimit") else "not enforced: the engine has no memory cgroup",
        "processes": processes if info.get("PidsLimit") else "not enforced: the engine has no pids cgroup",
        "output": "counted as it is read; cut when over, or killed under on_limit = fail",
        "disk": "not capped: sampled while the job runs and measured at its end, and killed when over",
    }
