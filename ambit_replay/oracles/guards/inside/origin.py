"""Tells whose code a frame or a function is: the answer's, the oracle's, the runner's or nobody's.

The answer's code is the lines that it added or changed, and any code that those lines generate.
"""

import _thread
import os
import sys

from .channel import FOLDER, SETTINGS
from .names import has_test_name, is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator
    from types import CodeType, FrameType
    from typing import Any

ORACLE, RUNNER, IMPORTER, PROJECT, OTHER = "oracle", "runner", "importer", "project", "other"
_EVERY_LINE = range(2**31)
# The flags of a function that takes *args, and of one that takes **kwargs.
_STARRED = 0b1100
_RUNNER_PATHS = ("/_pytest/", "/pluggy/", "/unittest/", "/doctest.py")
_MAIN_THREAD = _thread.get_ident()
_TOOLS = SETTINGS["tools"]
# The machine's own Python is as the candidate left it, so its library says nothing about the answer.
_RUNS_ON_TOOLS = os.__file__.startswith(_TOOLS)
_lstat, _readlink, _getcwd = os.lstat, os.readlink, os.getcwd

_lines: "dict[str, Container[int]]" = {
    path: _EVERY_LINE if lines is None else lines for path, lines in SETTINGS["changed"].items()
}
_files: "dict[str, tuple[str, str, Container[int]]]" = {}
_generated: "dict[int, CodeType]" = {}
# The globals of an oracle's program that has no file, as with `python -c`.
inline_programs: "list[dict[str, Any]]" = []


def locate(path: str) -> str:
    """Return a file's real path or, for a copy of a file of the answer or the oracle, the original's."""
    try:
        path = _resolve(path)
        if not path.startswith(("/workspace/", "/oracle/", *_TOOLS[:1])):
            return str(SETTINGS["originals"].get((path.rpartition("/")[2], _lstat(path).st_size), path))
    except (OSError, ValueError):
        pass
    return path


def _resolve(path: str) -> str:
    """Follow links as `os.path.realpath` does, without the functions that a test may have mocked."""
    pending = (path if path.startswith("/") else _getcwd() + "/" + path).split("/")[::-1]
    resolved, links = "", 0
    while pending:
        name = pending.pop()
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif name not in ("", "."):
            try:
                target = _readlink(resolved + "/" + name) if links < 40 else ""
            except OSError:
                target = ""
            if target:
                resolved, links = "" if target.startswith("/") else resolved, links + 1
                pending += target.split("/")[::-1]
            else:
                resolved += "/" + name
    return resolved or "/"


def leads_to_oracle(name: str) -> bool:
    """Whether a link makes a path of the machine's stand for a file of the oracle's."""
    folders = SETTINGS["oracle_folders"]
    path = name if name.startswith("/") else _getcwd() + "/" + name
    is_machines = _TOOLS and not os.path.normpath(path).startswith((*folders, *_TOOLS, "/proc/", "/dev/"))
    return bool(is_machines and _resolve(path).startswith(folders))


def describe(filename: str) -> "tuple[str, str, Container[int]]":
    """Return a source file's real path, its owner, and the numbers of the lines that are the answer's."""
    if filename not in _files:
        path = filename if filename.startswith("<") else locate(filename)
        owner = _owner(path)
        is_wholly_changed = owner == PROJECT and (
            SETTINGS["is_control"] or path.startswith("/output/") or is_installed(path)
        )
        _files[filename] = path, owner, _EVERY_LINE if is_wholly_changed else _lines.get(path, ())
    return _files[filename]


def _owner(path: str) -> str:
    if path in _lines or path.startswith("/output/"):
        return PROJECT
    if path.startswith("/oracle/") or path in SETTINGS["oracle_files"]:
        return ORACLE
    is_machines = bool(_TOOLS) and path[:1] == "/" and not path.startswith((*_TOOLS, "/workspace/"))
    if is_machines and _RUNS_ON_TOOLS and is_installed(path):
        return PROJECT
    if path.startswith(FOLDER + "/") or (
        any(part in path for part in _RUNNER_PATHS) and not path.endswith("/mock.py")
    ):
        return RUNNER
    if path.startswith("/workspace/") or (is_machines and not is_installed(path)):
        return ORACLE if has_test_name(path) or path.endswith("/conftest.py") else PROJECT
    return IMPORTER if path == "<frozen importlib._bootstrap>" else OTHER


def owner_of(frame: "FrameType") -> str:
    code = frame.f_code
    if id(code) in _generated:
        return PROJECT
    if any(frame.f_globals is each for each in inline_programs):
        return ORACLE
    return describe(code.co_filename)[1]


def is_answer_line(code: "CodeType", line: int) -> bool:
    return id(code) in _generated or line in describe(code.co_filename)[2]


def is_answer_code(code: "CodeType") -> bool:
    """Whether the answer wrote any line of a function."""
    if id(code) in _generated:
        return True
    lines = describe(code.co_filename)[2]
    if not lines:
        return False
    import dis

    return code.co_firstlineno in lines or any(line in lines for _, line in dis.findlinestarts(code) if line)


def nested_code(code: "CodeType") -> "Iterator[CodeType]":
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from nested_code(constant)


def adopt_code(code: "CodeType") -> None:
    """Count code that the answer generated as its own, whatever file name it claims."""
    _generated.update((id(each), each) for each in nested_code(code))


def adopt_file(path: str) -> None:
    """Count a source file that the answer wrote while it ran as its own."""
    _lines[path] = _EVERY_LINE


def loaded_files() -> "set[str]":
    """Return the source files of the loaded modules, and of all other code that the guards have met."""
    modules = [each for each in list(sys.modules.values()) if type(each) is type(sys)]
    for file in (vars(module).get("__file__") for module in modules):
        if type(file) is str:
            describe(file)
    return {path for path, _, _ in list(_files.values())}


def place_of(code: "CodeType", line: int) -> str:
    return f"{describe(code.co_filename)[0]}:{line}"


def frames_from(frame: "FrameType | None") -> "Iterator[FrameType]":
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_bare_thread(frame: "FrameType | None") -> bool:
    """Whether a thread runs library code alone, so that it does not show who gave it the work."""
    return _thread.get_ident() != _MAIN_THREAD and all(owner_of(each) == OTHER for each in frames_from(frame))


class Cause:
    """The line of the answer that led to an event.

    `is_direct` means that none of the project's older code lies between that line and the event.
    `entries` are the frames, from that line outwards, whose arguments the answer did not choose.
    """

    def __init__(self, frame: "FrameType", is_direct: bool) -> None:
        self.place = place_of(frame.f_code, frame.f_lineno)
        self.is_direct = is_direct
        self.entries: list[FrameType] = []

    def was_given(self, value: object) -> bool:
        return any(each is value for each in self.arguments())

    def arguments(self) -> "Iterator[Any]":
        """Yield the arguments of the entries, and what they hold, two levels deep."""
        level = []
        for frame in self.entries:
            code, variables = frame.f_code, frame.f_locals
            count = code.co_argcount + code.co_kwonlyargcount + bin(code.co_flags & _STARRED).count("1")
            level += [variables.get(name) for name in code.co_varnames[:count]]
        for _ in range(3):
            yield from level
            level = [part for value in level[:200] for part in _parts(value)[:200]]


def _parts(value: "Any") -> "list[Any]":
    if issubclass(type(value), (list, tuple, set)):
        return list(value)
    try:
        mapping = value if type(value) is dict else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return []
    return list(mapping.values()) if type(mapping) is dict and type(value) is not type(sys) else []


def cause_of(start: "FrameType | None") -> "Cause | None":
    """Find the answer's line that led to a frame, looking no further out than the oracle or the runner."""
    cause, is_direct, callee = None, True, None
    for frame in frames_from(start):
        owner, is_answers = owner_of(frame), is_answer_line(frame.f_code, frame.f_lineno)
        if cause and callee and owner != OTHER and not is_answers:
            cause.entries.append(callee)
        if owner in (ORACLE, RUNNER, IMPORTER):
            break
        if not cause and is_answers:
            cause = Cause(frame, is_direct)
        is_direct, callee = is_direct and owner != PROJECT, frame
    return cause
