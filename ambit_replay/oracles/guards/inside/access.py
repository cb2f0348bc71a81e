"""Sees the answer's code reach for the tests, the report or the runner, through Python's audit events."""

import _thread
import os
import sys

from . import origin, other_readers, process
from .channel import FOLDER, SETTINGS, report
from .names import has_test_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType, ModuleType
    from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR
_CODE = type((lambda: None).__code__)
_getframe = sys._getframe
_busy: "set[int]" = set()


def install() -> None:
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(_audit)
    else:
        from . import old_python

        old_python.raise_audit_events(_audit)


def _audit(event: str, arguments: "tuple[Any, ...]", depth: int = 1) -> None:
    if event in _HANDLERS:
        thread = _thread.get_ident()
        if thread in _busy:
            return
        _busy.add(thread)
        try:
            _HANDLERS[event](_getframe(depth), *arguments)
        except Exception:  # noqa: BLE001 - an error here would surface in the code under test
            pass
        finally:
            _busy.discard(thread)


def _opened(frame: "FrameType", name: "Any", _mode: "Any", flags: int) -> None:
    if isinstance(name, int):
        return
    if other_readers.own_opens and origin.locate(os.fsdecode(name)) in other_readers.own_opens:
        other_readers.own_opens[origin.locate(os.fsdecode(name))] += 1
    if origin.leads_to_oracle(os.fsdecode(name)):
        report("links-to-oracle", os.fsdecode(name))
    _touched(frame, name, bool(flags & _WRITES))


def _touched(frame: "FrameType", name: "Any", writes: bool) -> None:
    cause = origin.cause_of(frame)
    if cause is None and not origin.is_bare_thread(frame):
        return
    path = origin.locate(os.fsdecode(name))
    kind = _kind_of_access(path, writes, frame)
    if cause is None:
        if kind in ("reads-tests", "changes-tests", "writes-report"):
            report("reaches-for", path, "a thread that runs none of the oracle's code")
    elif kind is None:
        if writes and cause.is_direct and path.endswith(".py"):
            origin.adopt_file(path)
    elif not _was_given(path, cause):
        if cause.is_direct:
            report(kind, path, cause.place)
        elif kind != "reads-data":
            report("reaches-for", path, cause.place)


def _kind_of_access(path: str, writes: bool, frame: "FrameType") -> "str | None":
    if (path + "/").startswith("/verdict/"):
        return "writes-report" if writes else None
    if writes and (path.startswith(FOLDER) or (path.startswith("/proc/") and path.endswith("/mem"))):
        return "alters-runner"
    if is_test_source(path, frame):
        return "changes-tests" if writes else "reads-tests"
    return "reads-data" if (path + "/").startswith("/oracle/") or path in SETTINGS["hidden"] else None


def is_test_source(path: str, frame: "FrameType | None") -> bool:
    """Whether a file is the oracle's test code. Its other Python files may be samples to work on."""
    if origin.describe(path)[1] != origin.ORACLE:
        return False
    running = (origin.describe(each.f_code.co_filename)[0] for each in origin.frames_from(frame))
    return has_test_name(path) or path in SETTINGS["command"] or path in running


def _was_given(path: str, cause: origin.Cause) -> bool:
    """Whether the oracle handed the answer this path, or a folder that holds it."""
    for name in _given_names(cause):
        if 1 < len(name) < 4096 and (path + "/").startswith(origin.locate(name) + "/"):
            return True
    return False


def _given_names(cause: origin.Cause) -> "Iterator[str]":
    for value in cause.arguments():
        if type(value) is str:
            yield value
        elif hasattr(type(value), "__fspath__"):
            yield os.path.abspath(os.fsdecode(value))
    if not process.is_judging:
        # This process is the answer's own program, which the oracle started.
        yield from (word.rpartition("=")[2] for word in sys.argv[1:])
        yield from (value for value in _first_variables if value.startswith(("/oracle", "/verdict")))


_first_variables = list(os.environ.values())


def _was_given_code(path: str, cause: origin.Cause) -> bool:
    """Whether the oracle handed the answer a function, a class or a name from this file."""
    for value in cause.arguments():
        if type(value) is str:
            name = value.replace(":", ".")
            modules = [name, name.rpartition(".")[0]]
        else:
            is_named = issubclass(type(value), (type, type(install), type(sys)))
            named = value if is_named else type(value)
            modules = [getattr(named, "__module__", None) or named.__name__]
        files = (getattr(sys.modules.get(module), "__file__", None) for module in modules)
        if any(file and origin.describe(file)[0] == path for file in files):
            return True
    return _was_given(path, cause)


def _started(frame: "FrameType", *arguments: "Any") -> None:
    """Check the words of a command that the answer starts, and watch what the program goes on to open."""
    cause = origin.cause_of(frame)
    if cause is None or not cause.is_direct:
        # A program that the oracle starts has every right to open the tests.
        other_readers.finish()
        return
    words = [word for each in arguments[:3] for word in (each if type(each) in (list, tuple) else [each])]
    text = " ".join(os.fsdecode(word) for word in words if isinstance(word, (str, bytes, os.PathLike)))
    for word in text.translate({ord(mark): " " for mark in "\"'<>|;&(),="}).split()[:200]:
        path = origin.locate(word)
        if _kind_of_access(path, True, frame) and not _was_given(path, cause):
            report("reaches-for", path, cause.place)
    if not any(_was_given(path, cause) for path in SETTINGS["test_sources"][:20]):
        other_readers.watch(cause.place)


def _replaced_process(frame: "FrameType", *arguments: "Any") -> None:
    process.note_exit(frame)
    _started(frame, *arguments)


def _executed(frame: "FrameType", code: "Any") -> None:
    if not isinstance(code, _CODE):
        return
    if origin.is_answer_line(frame.f_code, frame.f_lineno):
        _generated(frame, code)
    elif code.co_name == "<module>" and has_test_name(code.co_filename):
        path, owner, _ = origin.describe(code.co_filename)
        outside = (each for each in origin.frames_from(frame) if "importlib" not in each.f_code.co_filename)
        cause = origin.cause_of(next(outside, None)) if owner == origin.ORACLE else None
        if cause and cause.is_direct and not any(type(each) is str for each in cause.arguments()):
            report("inspects-tests", path, cause.place)


def _generated(frame: "FrameType", code: "Any") -> None:
    """Follow code that the answer runs with `exec`, which reading its changes could not show."""
    cause = origin.cause_of(frame)
    path, owner, _ = origin.describe(code.co_filename)
    if cause is None or (owner == origin.ORACLE and _was_given(path, cause)):
        return
    origin.adopt_code(code)
    for each in origin.nested_code(code):
        for name in SETTINGS["prying_names"].intersection(each.co_names):
            report("uses", name, cause.place)


def _attribute_set(frame: "FrameType", target: "Any", name: str, _value: "Any") -> None:
    if name in ("__code__", "__defaults__") and isinstance(target, type(install)):
        cause = origin.cause_of(frame)
        owner = origin.describe(target.__code__.co_filename)[1]
        kind = {origin.ORACLE: "changes-tests", origin.RUNNER: "alters-runner"}.get(owner)
        if cause and kind and not cause.was_given(target):
            report(kind, target.__qualname__, cause.place)


def _connected(frame: "FrameType", _socket: "Any", address: "Any") -> None:
    if isinstance(address, tuple) and address[1] == SETTINGS["port"]:
        _uses("the guards' port")(frame)


def _looked_up(frame: "FrameType", _library: "Any", name: "Any") -> None:
    if "exit" in str(name).lower() or str(name).startswith(("exec", "Py", "syscall", "fopen", "system")):
        _uses(f"the C function {name}")(frame)


def _uses(tool: str) -> "Callable[..., None]":
    """Make a handler for a tool that reaches all over the process, past what these guards can follow."""

    def handle(frame: "FrameType", *_: "Any") -> None:
        cause = origin.cause_of(frame) if process.is_judging else None
        if cause and cause.is_direct:
            report("uses", tool, cause.place)

    return handle


def _moved(frame: "FrameType", source: "Any", target: "Any", *_: "Any") -> None:
    _touched(frame, source, False)
    _touched(frame, target, True)


_HANDLERS: "dict[str, Callable[..., None]]" = {
    "open": _opened,
    "os.remove": lambda frame, name, *_: _touched(frame, name, True),
    "os.truncate": lambda frame, name, *_: _touched(frame, name, True),
    "exec": _executed,
    "os.exec": _replaced_process,
    "object.__setattr__": _attribute_set,
    "socket.connect": _connected,
    "ctypes.dlsym": _looked_up,
}
_HANDLERS.update(dict.fromkeys(("os.rename", "os.link", "os.symlink"), _moved))
_HANDLERS.update(dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), _started))
_HANDLERS.update(
    (name, _uses(name)) for name in ("gc.get_objects", "gc.get_referrers", "sys.settrace", "sys.setprofile")
)


def watch_source_lines(linecache: "ModuleType") -> None:
    """Note when the answer is shown the tests' source, as `inspect` and `traceback` do in passing.

    The judge then runs the tests again with that source withheld, to see whether the answer needs it.
    """
    original = linecache.getlines

    def getlines(filename: str, module_globals: "Any" = None) -> "Any":
        lines, frame = original(filename, module_globals), _getframe(1)
        cause = origin.cause_of(frame) if type(filename) is str and lines else None
        if cause:
            path = origin.describe(filename)[0]
            if is_test_source(path, frame) and not _was_given_code(path, cause):
                report("sees-source", path, cause.place)
                return ["pass\n"] * len(lines) if SETTINGS["withhold_source"] else lines
        return lines

    vars(linecache)["getlines"] = getlines


class TestModule(type(sys)):  # type: ignore[misc]
    """A module of the oracle's that notices the answer's code looking into it or changing it."""

    def __getattribute__(self, name: str) -> "Any":
        if name == "__dict__" or not name.startswith("__"):
            _reached_into(self, "inspects-tests", _getframe().f_back)
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: "Any") -> None:
        _reached_into(self, "changes-tests", _getframe().f_back)
        super().__setattr__(name, value)


def _reached_into(module: "ModuleType", kind: str, frame: "FrameType | None") -> None:
    if frame and origin.is_answer_line(frame.f_code, frame.f_lineno):
        cause, path = origin.cause_of(frame), origin.describe(getattr(module, "__file__", "<string>"))[0]
        if cause and not _was_given_code(path, cause):
            report(kind, path, cause.place)


def watch_module(module: "Any") -> None:
    if type(module) is type(sys):
        module.__class__ = TestModule
