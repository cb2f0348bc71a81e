"""The tools of a `packages` root: a shell, the programs that agents assume, and those that `tools` names.

They have prefixes and libraries of their own, so they never constrain the case's packages, and the case's
cutoff does not bind them. Every rule here is part of a layout, and so of the digest of its roots.
"""

import posixpath
import re
from collections.abc import Sequence

from ambit_replay.environments.conda.install import install_package
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.rootfs.python import find_python, keep_bytecode_valid
from ambit_replay.environments.rootfs.tree_builder import Link, TreeBuilder
from ambit_replay.formats.environment import CondaPackage

_ALL_BUT_MANUALS = re.compile(rb"(?!share/(doc|info|man)/).+", re.DOTALL)
_NEEDED_TO_RUN = re.compile(
    rb"(?!include/(?!python)|(man|share/(doc|info|locale|man|terminfo))/|.*\.a$).+", re.DOTALL
)
ORACLE_PREFIX = b"opt/oracle"
# The files that are taken from each package. Manuals, headers and translations would triple the size.
KEPT_FILES = {
    "bash": rb"bin/bash",
    "ca-certificates": rb"ssl/.+",
    "coreutils": rb"bin/.+|libexec/.+",
    "diffutils": rb"bin/.+",
    "findutils": rb"bin/(find|xargs)",
    "gawk": rb"bin/g?awk|lib/gawk/.+|share/awk/.+",
    # Its network programs are left out: they need 100 MB of libraries, and a job has no network.
    "git": (
        rb"bin/git(-(upload|receive)-\w+)?|share/git-core/.+"
        rb"|libexec/git-core/git-(?!(remote-(ht|f)tp|http-|imap-|daemon|shell|cvs|svn|p4|gui|citool)).+"
    ),
    "gmp": rb"lib/libgmp\.so.*",
    "grep": rb"bin/.+",
    "gzip": rb"bin/.+",
    "less": rb"bin/less",
    "libgcc": rb"lib/libgcc_s\.so\.1",
    "libiconv": rb"lib/libiconv\.so.*",
    "libstdcxx": rb"lib/libstdc\+\+\.so\.[.\d]+",
    "libzlib": rb"lib/libz\.so.*",
    "mpfr": rb"lib/libmpfr\.so.*",
    "ncurses": (
        rb"lib/lib(tinfow?|ncursesw)\.so.*"
        rb"|share/terminfo/\w+/(dumb|linux|vt100|(screen|tmux|xterm)(-256color)?)"
    ),
    "patch": rb"bin/patch",
    "pcre2": rb"lib/libpcre2-8\.so.*",
    "procps-ng": rb"bin/(ps|pgrep|pkill|pidof|free|top|watch)|lib/libproc2\.so.*",
    "readline": rb"lib/libreadline\.so.*",
    "sed": rb"bin/sed",
    "tar": rb"bin/tar",
    "which": rb"bin/which",
}
_SHARED_WITH_CASE = (b"lib/libgcc_s.so.1", b"lib/libstdc++.so.6", b"lib/libz.so.1", b"ssl/cacert.pem")
# git refuses to commit for a user who has no address.
_GIT_SETTINGS = b"[user]\n\tname = sandbox\n\temail = sandbox@localhost\n"


def add_shell_tools(
    builder: TreeBuilder, packages: Sequence[CondaPackage], downloads: Downloads, layout: int
) -> None:
    """Install the tools, and link each one into /opt/env unless the case has its own."""
    prefix = _prefix(b"tools", layout)
    for package in packages:
        kept = re.compile(KEPT_FILES.get(package.name, b""))
        install_package(builder, package, downloads.path(package.sha256), prefix, kept=kept)
    # less refuses to start on the "unknown" terminal, which is what a job without TERM has.
    builder.put(prefix + b"/share/terminfo/75/unknown", Link(b"../64/dumb"))
    if builder.get(prefix + b"/bin/git") is not None:
        builder.put(prefix + b"/libexec/git-core/git", Link(b"../../bin/git"))
        builder.write(prefix + b"/etc/gitconfig", _GIT_SETTINGS)
    shared = [path for path in _SHARED_WITH_CASE if builder.get(prefix + b"/" + path) is not None]
    _link_into_env(builder, prefix, shared)


def add_toolchain(
    builder: TreeBuilder, packages: Sequence[CondaPackage], downloads: Downloads, layout: int
) -> None:
    """Install the spec's `tools`, and link each program into /opt/env unless the case has its own."""
    prefix = _prefix(b"toolchain", layout)
    python = find_python(packages, prefix)
    for package in packages:
        file = downloads.path(package.sha256)
        install_package(builder, package, file, prefix, python, kept=_ALL_BUT_MANUALS)
    _link_into_env(builder, prefix)


def add_oracle_packages(builder: TreeBuilder, packages: Sequence[CondaPackage], downloads: Downloads) -> None:
    """Install the spec's `oracle_packages`. Nothing of the image leads to them."""
    python = find_python(packages, ORACLE_PREFIX)
    for package in packages:
        file = downloads.path(package.sha256)
        install_package(builder, package, file, ORACLE_PREFIX, python, kept=_NEEDED_TO_RUN)
    keep_bytecode_valid(builder, ORACLE_PREFIX)


def _prefix(name: bytes, layout: int) -> bytes:
    # From layout 3 on, a copy of /opt/env has all that its links lead to.
    return (b"opt/env/opt/" if layout >= 3 else b"opt/") + name


def _link_into_env(builder: TreeBuilder, prefix: bytes, others: Sequence[bytes] = ()) -> None:
    """Link a prefix's programs, and some other files of it, where /opt/env has none of that name."""
    way = posixpath.relpath(b"/" + prefix, b"/opt/env/bin")
    for path in (*(b"bin/" + name for name in builder.listing(prefix + b"/bin")), *others):
        if builder.get(b"opt/env/" + path) is None:
            builder.put(b"opt/env/" + path, Link(way + b"/" + path))
