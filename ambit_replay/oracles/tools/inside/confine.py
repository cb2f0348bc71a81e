"""Runs the machine's package manager for the oracle, and keeps it from the oracle's files and processes.

It has to be the machine's, and it runs hooks and scripts that the candidate can write. Landlock confines it
where the kernel has that.
"""

import os
import struct
import sys

from .places import HOME, SETTINGS
from .variables import use_machine

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVILEGES = 38
_READ_FILE = 1 << 2
# Writing and reading files, and removing or making any entry but a folder.
_RIGHTS = 0b1_1111_0111_0110
# What later versions of Landlock add: moving between folders, truncating, and keeping signals inside.
_REFER, _TRUNCATE, _SCOPE_SIGNAL = 1 << 13, 1 << 14, 1 << 1


def _confine(named: "list[str]") -> None:
    try:
        import ctypes
    except ImportError:
        return
    libc = ctypes.CDLL(None, use_errno=True)

    def call(number: int, *arguments: "bytes | int | None") -> int:
        words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
        return int(libc.syscall(*words))

    version = call(_CREATE_RULESET, None, 0, 1)
    # The first version forbids moving a file to another folder, which every installer does.
    if version < 2:
        return
    rights = _RIGHTS | _REFER | (_TRUNCATE if version >= 3 else 0)
    ruleset = call(_CREATE_RULESET, struct.pack("QQQ", rights, 0, _SCOPE_SIGNAL * (version >= 6)), 24, 0)
    # The copy of the tools stays open: it is read-only, and `execvp` imports a module from it.
    private = {HOME, *SETTINGS["mounts"]} - {"/input"}
    tops = {"/" + name for name in os.listdir("/")} - private
    for path, allowed in (*((each, rights) for each in tops), *((each, _READ_FILE) for each in named)):
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        # The kernel refuses these rights for a file or a link at the top, which then stays closed.
        call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
    if libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) or call(_RESTRICT_SELF, ruleset, 0):
        sys.exit(f"{sys.argv[1]} could not be confined: {os.strerror(ctypes.get_errno())}")


def main() -> None:
    import signal

    use_machine()
    os.environ.pop("BASH_ENV", None)
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    _confine([word for word in sys.argv[2:] if os.path.isfile(word)])
    os.execvp(sys.argv[1], sys.argv[1:])
