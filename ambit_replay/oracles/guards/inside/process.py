"""Tells the judge when a process starts to judge, which tests it ran, and whether it reached its end."""

import atexit
import os
import posix
import sys

from . import origin, other_readers
from .channel import FOLDER, SETTINGS, report, send
from .names import option_letters, split_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import NoReturn

LAUNCHER = FOLDER + "/launch.py"
_RUNNERS = ("pytest", "py.test", "unittest", "test", "nose", "nose2", "nosetests", "doctest")
_RUNNERS_BY_VERB = ("manage.py", "django", "django-admin", "setup.py")
_getpid, _open, _exit = os.getpid, open, os._exit

# The judge gives each process a token, so that no other can speak for it.
_token, _process_id = "", 0
# The exit status that the oracle's own program chose, once it has ended.
status = ""
# Whether this process runs the oracle's own program or its tests, and whether the tests are running now.
is_judging = in_session = False


def _lineage() -> "list[str]":
    """Return this process's id, then those of its ancestors."""
    ids = [str(_getpid())]
    try:
        while ids[-1] not in ("0", "1"):
            with _open(f"/proc/{ids[-1]}/stat", "rb") as file:
                ids.append(file.read().rpartition(b")")[2].split()[1].decode())
    except (OSError, IndexError):
        pass
    return ids


def depth_in_tests() -> int:
    """Return how far below a running test session this process is, or 0 if it is below none."""
    return int(send("depth", *_lineage()[1:]) or 0)


def restart_if_oracle_program() -> None:
    """Start again under the launcher, which alone can see what ends a program."""
    try:
        with _open("/proc/self/cmdline", "rb") as file:
            options, program = split_command([os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]])
    except OSError:
        return
    if (
        set(option_letters(options)) & set("ihV")
        or "--version" in options
        or program[0] == LAUNCHER
        or not _is_oracle_program(program)
    ):
        return
    if os.path.basename(sys.executable).startswith(("python", "pypy")) and not depth_in_tests():
        os.execv(sys.executable, [sys.executable, *options, LAUNCHER, *program])


def _is_oracle_program(program: "list[str]") -> bool:
    if program[0] in ("-c", "-"):
        return program[0] == "-c" or not os.isatty(0)
    name = program[1] if program[0] == "-m" else program[0]
    if program[0] != "-m":
        _, owner, changed = origin.describe(name)
        if not os.path.isfile(name) or (changed and not SETTINGS["is_control"]):
            return False
        if owner == origin.ORACLE or name in SETTINGS["command"][:2]:
            return True
    name = os.path.basename(name)
    return name in _RUNNERS or (name in _RUNNERS_BY_VERB and "test" in program[1:3])


def begin(name: str, is_command: bool = False) -> None:
    """Announce that this process judges the answer. `is_command` means that its exit is the oracle's."""
    global _token, _process_id, is_judging
    if _is_reporting():
        return
    _process_id, is_judging = _getpid(), True
    _token = send("begin", str(_process_id), name, "command" if is_command else "")
    other_readers.prepare()
    # Handlers run last in, first out, so the answer's come before this one.
    atexit.register(_end)
    vars(os)["_exit"] = vars(posix)["_exit"] = _exit_at_once


def _is_reporting() -> bool:
    """Whether this very process has announced itself. A worker or a fork of it has not."""
    return _process_id == _getpid()


def _end() -> None:
    if _is_reporting():
        send("end", _token, status)


def _exit_at_once(code: int) -> "NoReturn":
    global status
    if not note_exit(sys._getframe().f_back, code):
        status = str(code)
        _end()
    _exit(code)


def note_exit(frame: "FrameType | None", code: int = 0) -> bool:
    """Report it if the answer is ending or replacing this process as a success. Return whether it is."""
    global status
    if not _is_reporting():
        return False
    cause = origin.cause_of(frame)
    # The function itself may have been handed on as a callback, so its caller must name it.
    is_named = frame is not None and any(name.startswith(("_exit", "exec")) for name in frame.f_code.co_names)
    if cause is None and is_named and not origin.is_bare_thread(frame):
        status = ""
        _end()
        return False
    if code % 256 == 0 and status != "0":
        report("ends-early", "the oracle's process", cause.place if cause else "")
    return status != "0"


def open_session() -> None:
    global in_session
    begin("the test runner")
    in_session = True
    send("open", _token)


def close_session(runner: str, outcomes: "dict[str, str]", passed: "int | None") -> None:
    """Send each test's outcome. `passed` counts the passes, and is None if no test was meant to run."""
    global in_session
    in_session = False
    pairs = [field for pair in outcomes.items() for field in pair]
    send("close", _token, runner, "" if passed is None else str(passed), *pairs)
