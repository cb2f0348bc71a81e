"""Assembling a job's file system so that its table of mounts names nothing of the host.

A bind mount would show its source. An overlay shows only the names that it was given, so each tree is
mounted as an overlay, by way of a symbolic link with a neutral name.
"""

import os

from . import kernel
from .messages import Place, Request, Start, folder_name, names_layer
from .paths import CPUINFO, EMPTY_FOLDER, ROOT, STAGE, STORE, SYS

_PLAIN = kernel.NO_SETUID | kernel.NO_DEVICES
_DEVICES = ("full", "null", "random", "tty", "urandom", "zero")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "ptmx": "pts/ptmx",
    "stderr": "/proc/self/fd/2",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
}
_RESOLVER_FILES = ("/etc/hosts", "/etc/resolv.conf")
# tmpfs can change a limit, but cannot gain one. The real ones are set once the runner has filled it.
ROOMY = "size=1024g,nr_inodes=1g,huge=never"


def prepare(mount_points: list[str], mtime: int) -> None:
    """Make what all jobs share."""
    # `df` shows this size for every read-only tree. The default would follow the host's memory.
    kernel.mount("tmpfs", STAGE, _PLAIN, "mode=755,size=1m,nr_inodes=1k")
    os.chdir(STAGE)
    for folder in (STORE, ROOT, EMPTY_FOLDER):
        os.makedirs(folder)
    for point in mount_points:
        os.makedirs(f"points{point}")
    for folder, _, _ in os.walk("points"):
        os.utime(folder, (mtime, mtime))
    os.utime(EMPTY_FOLDER, (mtime, mtime))
    os.mkdir("dev")
    kernel.bind("dev", "dev")
    add_devices("dev")
    kernel.make_read_only("dev")


def add_devices(folder: str) -> None:
    """Fill a folder that will be a job's `/dev`."""
    for name in ("pts", "shm"):
        os.makedirs(f"{folder}/{name}")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"{folder}/{name}")
    for name in _DEVICES:
        os.mknod(f"{folder}/{name}")
        kernel.bind(f"/dev/{name}", f"{folder}/{name}")
        # A device can still be written, but the job of a runner who is root cannot change its mode.
        kernel.make_read_only(f"{folder}/{name}")


def mount_terminals(folder: str, more_options: str = "") -> None:
    """Give a job terminals of its own."""
    kernel.mount(
        "devpts", folder, kernel.NO_SETUID | kernel.NO_PROGRAMS, f"ptmxmode=666,max=256{more_options}"
    )


def has_writable_overlays() -> bool:
    """Say whether this kernel can keep a writable overlay in a tmpfs.

    An overlay marks replaced folders with attributes that tmpfs has kept only since Linux 6.6.
    """
    try:
        os.setxattr(STORE, "user.trial", b"")
    except OSError:
        return False
    return True


def assemble(request: Request) -> list[str]:
    """Mount a job's files at `ROOT`, for this thread alone. Returns a writable path to each overlay."""
    kernel.unshare(kernel.NEW_MOUNTS)
    kernel.mount("tmpfs", STORE, _PLAIN, f"mode=755,{ROOMY}")
    os.chdir(STORE)
    # With the mount points on top, a link in a stranger's root cannot steer a mount elsewhere.
    layers = ["../points", _neutral_name(request["root"], "root")]
    if request["network"]:
        layers.insert(0, _resolver_layer())
    _mount_view(layers, ROOT)
    kernel.bind("../dev", f"{ROOT}/dev", kernel.RECURSIVE)
    mount_terminals(f"{ROOT}/dev/pts")
    os.mkdir(SYS)
    os.mknod(CPUINFO, 0o644)
    kernel.bind(SYS, f"{ROOT}/sys")
    kernel.make_read_only(f"{ROOT}/sys")
    overlays = []
    for index, place in enumerate(request["places"]):
        source = _mount_place(index, place)
        if place["kind"] == "overlay":
            overlays.append(source)
    return overlays


def cover_proc(*, as_host_root: bool) -> None:
    """Hide the parts of `/proc` that a job must not see.

    For a thread in the job's mount namespace. bubblewrap could, but rereads every mount for each step.
    """
    # Process 1 is bubblewrap itself, whose program and libraries have host paths.
    kernel.mount("tmpfs", "/proc/1", _PLAIN | kernel.READ_ONLY, "mode=0,size=1m,nr_inodes=1k")
    # This lists the names of the user's keys, whatever the namespace.
    if os.path.exists("/proc/keys"):
        kernel.bind("/dev/null", "/proc/keys")
    if as_host_root:
        # Root owns the kernel's settings, and an owner needs no capability to change them.
        kernel.make_read_only("/proc")


def limit_store(start: Start) -> None:
    """Cap the size of the tmpfs that takes a job's writes."""
    options = f"size={start['store_bytes']},nr_inodes={start['store_files']}"
    kernel.mount("tmpfs", STORE, kernel.REMOUNT | _PLAIN, options)


def _mount_place(index: int, place: Place) -> str:
    target = ROOT + place["target"]
    if place["kind"] == "view":
        # An overlay reports the size of its top layer's file system, which must not be the host's disk.
        _mount_view(["../empty", _neutral_name(place["tree"], f"tree-{index}")], target)
        return target
    source = folder_name(index)
    os.mkdir(source)
    if place["kind"] == "overlay":
        tree, names = _neutral_name(place["tree"], f"tree-{index}"), names_layer(index)
        lower, upper = f"{tree}:{names}", source
        source, work = f"merged-{index}", f"work-{index}"
        for folder in (source, work, names):
            os.mkdir(folder)
        kernel.mount("overlay", source, _PLAIN, f"lowerdir={lower},upperdir={upper},workdir={work},userxattr")
    kernel.bind(source, target)
    if not place["writable"]:
        kernel.make_read_only(target)
    return source


def _mount_view(layers: list[str], target: str) -> None:
    kernel.mount("overlay", target, _PLAIN | kernel.READ_ONLY, f"lowerdir={':'.join(layers)},userxattr")


def _neutral_name(tree: str, name: str) -> str:
    os.symlink(tree, name)
    return name


def _resolver_layer() -> str:
    os.makedirs("resolver/etc")
    for path in filter(os.path.exists, _RESOLVER_FILES):
        with open(path, "rb") as original, open(f"resolver{path}", "wb") as copy:
            copy.write(original.read())
    return "resolver"
