"""Runs some of this package's modules in a Python that does not have the package."""

import functools
from collections.abc import Sequence
from pathlib import Path

# The first line of input holds the modules, each after those it imports. The last one's `main` is run.
_PROGRAM = """
import os, sys
for name, source in eval(sys.stdin.buffer.readline()):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
module.main(*sys.argv[1:])
os._exit(0)
"""
PYTHON_OPTIONS = ("-ISB", "-Xutf8", "-c", _PROGRAM)
HELPER_PROGRAMS = "sandbox.docker.helper_programs"
# What a helper needs to answer requests about trees. Each imports only the standard library and those before.
FILE_MODULES = (
    *(
        "errors",
        "store.files",
        "store.trees.entries",
        "store.trees.changes",
        "sandbox.overlay",
        "sandbox.capture",
    ),
    *(f"{HELPER_PROGRAMS}.{name}" for name in ("multiplex", "transfer", "verbs")),
)


def first_line(modules: Sequence[str]) -> bytes:
    """Return the line of input that holds some modules, which are named from the top of this package."""
    return f"{[(f'ambit_replay.{name}', _source(name)) for name in modules]!a}\n".encode()


@functools.cache
def _source(name: str) -> str:
    """Read a module without importing it, since some import only on Linux."""
    path = Path(__file__).parents[1].joinpath(*name.split("."))
    return "" if path.is_dir() else path.with_suffix(".py").read_text("utf-8")
