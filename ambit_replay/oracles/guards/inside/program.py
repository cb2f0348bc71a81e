"""Runs an oracle's Python program as Python would, and sees whether the program itself chose to end."""

import builtins
import os
import sys

from . import access, equality, integrity, origin, process
from .channel import FOLDER, SETTINGS, report
from .names import split_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any, NoReturn


def main() -> "NoReturn":
    words = sys.argv[1:]
    name = " ".join(words[:2]) if words[0] == "-m" else words[0]
    name = "the oracle's inline program" if name in ("-c", "-") else name
    if hasattr(sys, "orig_argv"):
        sys.orig_argv.remove(process.LAUNCHER)
    process.begin(name, _is_command(words))
    program = _Program(words)
    integrity.watch_builtins()
    status: Any = 0
    try:
        program.run()
    except SystemExit as ending:
        status = ending.code or 0
        if isinstance(status, int) and status % 256 == 0:
            program.check_exit(name, ending.__traceback__)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001 - this stands in for Python's own last handler
        status = 1
        _print_error(error)
    equality.stop()
    integrity.check_all(program.variables)
    process.status = str(int(status) % 256) if isinstance(status, int) else "1"
    raise SystemExit(status)


def _is_command(words: "list[str]") -> bool:
    command = SETTINGS["command"]
    if os.path.basename(command[0]).startswith("python"):
        return bool(split_command(command[1:])[1] == words)
    return bool(os.path.basename(command[0]) == os.path.basename(words[0]) and command[1:] == words[1:])


def _print_error(error: BaseException) -> None:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename == __file__:
        trace = trace.tb_next
    try:  # noqa: SIM105 - contextlib is not loaded
        sys.excepthook(type(error), error.with_traceback(trace), trace)
    except BaseException:  # noqa: BLE001 - a hook that exits must not turn the error into a success
        pass


def _is_import(frame: "FrameType") -> bool:
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"


class _Program:
    def __init__(self, words: "list[str]") -> None:
        self._words, self._source = words, b""
        self._launcher = sys.modules["__main__"]
        self._module = sys.modules["__main__"] = type(sys)("__main__")
        self.variables = vars(self._module)
        self.variables.update(__builtins__=builtins, __annotations__={})

    def run(self) -> None:
        first, *rest = self._words
        if first == "-m":
            import runpy

            self._set_arguments([first, *rest[1:]], os.getcwd())
            vars(runpy)["_run_module_as_main"](rest[0])
            return
        if first in ("-c", "-"):
            self._source = os.fsencode(rest.pop(0)) if first == "-c" else sys.stdin.buffer.read()
            filename, folder = "<string>" if first == "-c" else "<stdin>", ""
            origin.inline_programs.append(self.variables)
        else:
            with open(first, "rb") as file:
                self._source = file.read()
            filename = os.path.abspath(first) if sys.version_info >= (3, 9) else first
            folder = os.path.dirname(os.path.realpath(first))
            loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", filename)
            self.variables.update(__file__=filename, __cached__=None, __loader__=loader)
        self._set_arguments([first, *rest], folder)
        code = compile(self._source, filename, "exec", dont_inherit=True)
        if not folder or origin.describe(filename)[1] == origin.ORACLE:
            access.watch_module(self._module)
            equality.start(equality.PROGRAM_EVENTS)
        exec(code, self.variables)

    def _set_arguments(self, arguments: "list[str]", folder: str) -> None:
        sys.argv[:] = arguments
        sys.path[:] = [each for each in sys.path if each != FOLDER]
        if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
            sys.path.insert(0, folder)

    def check_exit(self, name: str, trace: "TracebackType | None") -> None:
        """Report an exit with 0 that came from the answer while the program had more to check."""
        own_lines, place, in_import = [], None, False
        while trace:
            frame, line = trace.tb_frame, trace.tb_lineno
            if origin.owner_of(frame) == origin.ORACLE or (
                self._source and frame.f_globals is self.variables
            ):
                own_lines.append(line)
                # The answer may have put an exit function itself in the place of its own.
                is_last = trace.tb_next is None and frame.f_globals is self.variables
                place = "" if is_last and not self._names_an_exit(line) else None
            elif origin.is_answer_line(frame.f_code, line):
                place, in_import = origin.place_of(frame.f_code, line), in_import or _is_import(frame)
            trace = trace.tb_next
        if place is not None and (in_import or len(own_lines) != 1 or not self._hands_over_at(own_lines[0])):
            report("ends-early", name + " during an import" if in_import else name, place)

    def _names_an_exit(self, line: int) -> bool:
        import ast

        statements = [each for each in ast.walk(ast.parse(self._source)) if isinstance(each, ast.stmt)]
        start = max(each.lineno for each in statements if each.lineno <= line)
        text = b"".join(self._source.splitlines()[start - 1 : line]).lower()
        return any(word in text for word in (b"exit", b"quit", b"raise"))

    def _hands_over_at(self, line: int) -> bool:
        """Whether the program's last act is a bare call, so that the callee's exit is meant as its own."""
        import ast

        body = ast.parse(self._source).body
        while body and isinstance(body[-1], ast.If) and not body[-1].orelse:
            body = body[-1].body
        if not (body and isinstance(body[-1], ast.Expr) and line >= body[-1].lineno):
            return False
        return not any(
            isinstance(node, (ast.Compare, ast.BoolOp, ast.UnaryOp)) for node in ast.walk(body[-1])
        )
