"""The part of a root that no package supplies: the C library, a user, and places to mount.

Every byte here is part of layout 1, and so of the digest of every root that was ever locked. That is why
the names are written out and not taken from the sandbox contract; a test holds the two together.
"""

import re
from pathlib import Path

from ambit_replay.environments.conda.install import read_package
from ambit_replay.environments.rootfs.tree_builder import File, Link, Node, TreeBuilder
from ambit_replay.formats.environment import CondaPackage

_EMPTY_FOLDERS = (
    b"candidate",
    b"dev",
    b"home/sandbox",
    b"input",
    b"opt/candidate",
    b"opt/prepared",
    b"oracle",
    b"output",
    b"proc",
    b"sys",
    b"tmp",
    b"verdict",
    b"workspace",
)
_NETWORK_FILES = {
    b"etc/hostname": b"sandbox\n",
    b"etc/hosts": b"127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n",
    b"etc/resolv.conf": b"",
}
# For each file: the lines of a root that has none, and the line of the sandbox's user.
_ACCOUNTS = {
    b"etc/passwd": (
        b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
        b"sandbox:x:1000:1000:sandbox:/home/sandbox:/bin/sh",
    ),
    b"etc/group": (b"root:x:0:\nnogroup:x:65534:\n", b"sandbox:x:1000:"),
}
_LINKS = {b"bin": b"opt/env/bin", b"usr/bin": b"../opt/env/bin", b"var/tmp": b"../tmp"}
_LIBC_LINKS = {b"lib": b"lib64", b"usr/lib64": b"../lib64"}
_ARM_LOADER = b"ld-linux-aarch64.so.1"
_IN_ANY_ROOT = {
    b"bin/bash": b"/opt/env/bin/bash",
    b"bin/sh": b"/opt/env/bin/bash",
    b"usr/bin/env": b"/opt/env/bin/env",
}
# Where programs that were not built for conda look for what packages supply.
_LINKS_INTO_PREFIX = {
    b"etc/ssl/cert.pem": b"ssl/cacert.pem",
    b"etc/ssl/certs/ca-certificates.crt": b"ssl/cacert.pem",
    b"lib64/libgcc_s.so.1": b"lib/libgcc_s.so.1",
    b"lib64/libstdc++.so.6": b"lib/libstdc++.so.6",
    b"lib64/libz.so.1": b"lib/libz.so.1",
    b"opt/env/bin/sh": b"bin/bash",
    b"usr/share/zoneinfo": b"share/zoneinfo",
}
_LIBC_PARTS = (
    (re.compile(rb"[^/]+/sysroot/lib64/([^/]+\.so[.\d]*)"), b"lib64/"),
    (re.compile(rb"[^/]+/sysroot/usr/lib(?:64)?/locale/(C\.utf8/.+)"), b"usr/lib/locale/"),
    (re.compile(rb"[^/]+/sysroot/usr/bin/(getconf|getent|ldd|locale)"), b"opt/env/bin/"),
)


def add_libc(builder: TreeBuilder, libc: CondaPackage, file: Path) -> None:
    """Install the C library."""
    for path, node in read_package(builder, libc, file, lambda path: bool(_place_of(path))).items():
        _put_if_absent(builder, _place_of(path), node)
    for path, target in _LIBC_LINKS.items():
        _put_if_absent(builder, path, Link(target))
    if builder.get(b"lib64/" + _ARM_LOADER) is not None:
        _put_if_absent(builder, b"lib/" + _ARM_LOADER, Link(b"/lib64/" + _ARM_LOADER))
    if builder.get(b"etc/nsswitch.conf") is None:
        builder.write(b"etc/nsswitch.conf", b"passwd: files\ngroup: files\nhosts: files dns\n")


def link_packages(builder: TreeBuilder) -> None:
    """Show the packages in /opt/env where programs expect them, unless an image has its own there."""
    for path, target in _LINKS.items():
        _put_if_absent(builder, path, Link(target))
    for path, target in _LINKS_INTO_PREFIX.items():
        if builder.get(b"opt/env/" + target) is not None:
            _put_if_absent(builder, path, Link(b"../" * path.count(b"/") + b"opt/env/" + target))
    for path, target in _IN_ANY_ROOT.items():
        _put_if_absent(builder, path, Link(target))


def _place_of(path: bytes) -> bytes:
    for pattern, folder in _LIBC_PARTS:
        if found := pattern.fullmatch(path):
            return folder + found[1]
    return b""


def _put_if_absent(builder: TreeBuilder, path: bytes, node: Node) -> None:
    if builder.get(path) is None:
        builder.put(path, node)


def fit_for_sandbox(builder: TreeBuilder, *, is_machine: bool = False) -> None:
    """Give any root, an image's too, what the sandbox contract promises.

    The image of a machine case keeps its /tmp and its users.
    """
    # Links here would let a root steer a mount, or a file that the engine writes, somewhere else.
    for folder in (b"etc", b"home", b"opt"):
        builder.put(folder, {})
    for folder in _EMPTY_FOLDERS:
        if not (is_machine and folder == b"tmp"):
            builder.remove(folder)
        builder.put(folder, {})
    for path, content in _NETWORK_FILES.items():
        builder.write(path, content)
    for path, (default, ours) in _ACCOUNTS.items():
        existing = builder.get(path)
        lines = (builder.read(existing) if isinstance(existing, File) else default).splitlines()
        if not is_machine:
            lines = [*(line for line in lines if not re.match(rb"sandbox:|[^:]*:[^:]*:1000:", line)), ours]
        builder.write(path, b"\n".join([*lines, b""]))
