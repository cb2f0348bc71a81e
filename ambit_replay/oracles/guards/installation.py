"""The files and variables that make Python and bash load the guards in the oracle's sandbox.

Python has two ways in, since a script may block either: `PYTHONPATH`, and the user's own site folder.
"""

import os
import posixpath
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ambit_replay.oracles.guards.inside.names import option_letters, split_command
from ambit_replay.oracles.job_files import inside_files, settings_file, with_folders
from ambit_replay.store.trees.entries import Entry, file_entry

_IN_HOME = ".local/share/ambit-replay-guards"
_PYTHONS = (*(f"3.{minor}" for minor in range(6, 17)), *(f"3.{minor}t" for minor in range(13, 17)))
_MAX_SCRIPTS = 1000
# Bytecode is allowed for a moment, or every process would compile the guards again.
_IMPORT = (
    "import sys; sys.path.insert(0, {folder!r}); "
    "was = sys.dont_write_bytecode; sys.dont_write_bytecode = False; "
    "import _ambit_guards.{module}; sys.dont_write_bytecode = was; sys.path.remove({folder!r})\n"
)
_SITECUSTOMIZE = """\
import sys

if sys.version_info >= (3, 6):
    {}
    _ambit_guards.startup.run_next_sitecustomize()
"""


@dataclass(frozen=True)
class Installation:
    """The guards, in a folder that only the oracle's job has."""

    home: str

    @property
    def folder(self) -> str:
        return f"{self.home}/{_IN_HOME}"

    @property
    def _loader(self) -> str:
        """The line of Python that switches the guards on."""
        return _IMPORT.format(folder=self.folder, module="startup")

    def entries(self, settings: Mapping[str, Any]) -> Iterator[Entry]:
        """Yield the guards' files, as changes to the empty home folder."""
        sources = inside_files(__package__)
        scripts = [path for path in settings["changed"] if not path.endswith(".py")][:_MAX_SCRIPTS]
        heading = f"_ambit_port={settings['port']}\n_ambit_changed=({shlex.join(scripts)})\n"
        heading += f"_ambit_command=({shlex.join(settings['command'])})\n"
        launch = _IMPORT.format(folder=self.folder, module="program") + "_ambit_guards.program.main()\n"
        own = {
            **{f"_ambit_guards/{name}": source for name, source in sources.items()},
            "sitecustomize.py": _SITECUSTOMIZE.format(self._loader).encode(),
            "launch.py": (self._loader + launch).encode(),
            "settings": settings_file(settings),
            "bash_env": os.fsencode(heading) + sources["bash_guard.sh"] if scripts else b"",
        }
        hooks = (f".local/lib/python{each}/site-packages/ambit-guards.pth" for each in _PYTHONS)
        files = {f"{_IN_HOME}/{name}": content for name, content in own.items()}
        files.update(dict.fromkeys(hooks, self._loader.encode()))
        return with_folders(file_entry(path.encode(), content) for path, content in files.items())

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to a case's own."""
        return {
            "PYTHONPATH": ":".join(filter(None, [self.folder, variables.get("PYTHONPATH")])),
            "BASH_ENV": variables.get("BASH_ENV", f"{self.folder}/bash_env"),
        }

    def command(self, command: Sequence[str]) -> Sequence[str]:
        """Name the launcher outright where the command tells Python to ignore both ways in."""
        if not posixpath.basename(command[0]).startswith("python"):
            return command
        options, program = split_command(list(command[1:]))
        is_isolated = set(option_letters(options)) & set("IES")
        return [command[0], *options, f"{self.folder}/launch.py", *program] if is_isolated else command
