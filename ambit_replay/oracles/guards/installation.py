"""The files and variables that make Python and bash load the guards in the oracle's sandbox.

Python has two ways in, since a script may block either: `PYTHONPATH`, and the user's own site folder.
"""

import functools
import marshal
import os
import posixpath
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

from ambit_replay.oracles.guards.inside.names import option_letters, split_command
from ambit_replay.sandbox.base import HOME
from ambit_replay.store.trees.entries import Entry, Kind, file_entry, order_key

_IN_HOME = ".local/share/ambit-replay-guards"
FOLDER = f"{HOME}/{_IN_HOME}"
_PYTHONS = (*(f"3.{minor}" for minor in range(6, 17)), *(f"3.{minor}t" for minor in range(13, 17)))
# Every Python 3 reads this version of marshal's format.
_MARSHAL_VERSION = 2
_MAX_SCRIPTS = 1000
# Bytecode is allowed for a moment, or every process would compile the guards again.
_IMPORT = (
    f"import sys; sys.path.insert(0, {FOLDER!r}); "
    "was = sys.dont_write_bytecode; sys.dont_write_bytecode = False; "
    f"import _ambit_guards.{{}}; sys.dont_write_bytecode = was; sys.path.remove({FOLDER!r})\n"
)
_LOAD = _IMPORT.format("startup")
_SITECUSTOMIZE = f"""\
import sys

if sys.version_info >= (3, 6):
    {_LOAD}
    _ambit_guards.startup.run_next_sitecustomize()
"""
_LAUNCHER = _LOAD + _IMPORT.format("program") + "_ambit_guards.program.main()\n"


def home_entries(settings: Mapping[str, Any]) -> Iterator[Entry]:
    """Yield the guards' files, as changes to the empty home folder."""
    files = {**_fixed_files(), f"{_IN_HOME}/settings": marshal.dumps(dict(settings), _MARSHAL_VERSION)}
    scripts = [path for path in settings["changed"] if not path.endswith(".py")][:_MAX_SCRIPTS]
    heading = f"_ambit_port={settings['port']}\n_ambit_changed=({shlex.join(scripts)})\n"
    heading += f"_ambit_command=({shlex.join(settings['command'])})\n"
    guard = files[f"{_IN_HOME}/_ambit_guards/bash_guard.sh"]
    files[f"{_IN_HOME}/bash_env"] = os.fsencode(heading) + guard if scripts else b""
    folders = {path[:end] for path in files for end, letter in enumerate(path) if letter == "/"}
    for path in sorted(map(os.fsencode, [*folders, *files]), key=order_key):
        content = files.get(os.fsdecode(path))
        yield Entry(path, Kind.FOLDER) if content is None else file_entry(path, content)


@functools.cache
def _fixed_files() -> dict[str, bytes]:
    sources = (resources.files(__package__) / "inside").iterdir()
    return {
        **{f"{_IN_HOME}/_ambit_guards/{each.name}": each.read_bytes() for each in sources if each.is_file()},
        **{f".local/lib/python{each}/site-packages/ambit-guards.pth": _LOAD.encode() for each in _PYTHONS},
        f"{_IN_HOME}/sitecustomize.py": _SITECUSTOMIZE.encode(),
        f"{_IN_HOME}/launch.py": _LAUNCHER.encode(),
    }


def guard_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to a case's own."""
    return {
        "PYTHONPATH": ":".join(filter(None, [FOLDER, variables.get("PYTHONPATH")])),
        "BASH_ENV": variables.get("BASH_ENV", f"{FOLDER}/bash_env"),
    }


def guarded_command(command: Sequence[str]) -> Sequence[str]:
    """Name the launcher outright where the command tells Python to ignore both ways in."""
    if not posixpath.basename(command[0]).startswith("python"):
        return command
    options, program = split_command(list(command[1:]))
    is_isolated = set(option_letters(options)) & set("IES")
    return [command[0], *options, f"{FOLDER}/launch.py", *program] if is_isolated else command
