"""The writable folder that goes with the oracle's own tools, and the variables that lead to both."""

import os
import posixpath
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from ambit_replay.oracles.job_files import inside_files, settings_file, with_folders
from ambit_replay.oracles.tools.root import prefix_of
from ambit_replay.oracles.tools.selection import COPY, HOME, Selection
from ambit_replay.oracles.workspace.runner_command import texts_in
from ambit_replay.sandbox.base import Job
from ambit_replay.store.trees.entries import (
    CHANGED_MTIME,
    NANOSECONDS,
    Attributes,
    Entry,
    Kind,
    Tree,
    file_entry,
)

_HOME = HOME.decode()
# Each of these would make a tool load files of the machine.
_WITHHELD = ["CONDA_PREFIX", "GCONV_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LOCPATH", "OPENSSL_CONF"]
_WITHHELD += ["PYTHONHOME", "PYTHONPYCACHEPREFIX", "UV_CONFIG_FILE", "UV_PYTHON", "UV_SYSTEM_PYTHON"]
_PACKAGE_MANAGERS = (b"apk", b"apt", b"apt-get", b"dnf", b"dpkg", b"microdnf", b"rpm", b"yum")
_CONFINE = (
    b"import sys; sys.path.append('%s/startup'); from _ambit_tools import confine; confine.main()" % HOME
)
_FIXED = {
    "BASH_ENV": f"{_HOME}/startup/bash_env",
    "CURL_HOME": f"{_HOME}/startup",
    # No messages are translated, since a translation is a format string from the machine.
    "LANGUAGE": "C",
    "PIP_CACHE_DIR": f"{_HOME}/cache/pip",
    "PIP_CONFIG_FILE": "/dev/null",
    "SYSTEM_WGETRC": "/dev/null",
    "TMPDIR": f"{_HOME}/tmp",
    "UV_CACHE_DIR": f"{_HOME}/cache/uv",
    "UV_NO_CONFIG": "1",
    "UV_PROJECT_ENVIRONMENT": f"{_HOME}/environments/project",
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_PYTHON_INSTALL_DIR": f"{_HOME}/cache/pythons",
    "UV_PYTHON_PREFERENCE": "only-system",
    "UV_TOOL_BIN_DIR": f"{_HOME}/bin",
    "UV_TOOL_DIR": f"{_HOME}/environments/tools",
    "WGETRC": "/dev/null",
}


class PrivateHome:
    """The folder at `HOME`: the tools by name, an environment for each Python, and start-up files."""

    def __init__(self, selection: Selection, job: Job, files: Tree, modules: Mapping[str, Any]) -> None:
        self._selection, self._job, self._files, self._modules = selection, job, files, modules
        # An installer puts its programs in the environment of the first Python.
        first = selection.paths.get(selection.names.get(b"python", b""), b"")
        self._environment = prefix_of(first).decode() if first.startswith(HOME) else None
        self._tool_folders = [*([f"{self._environment}/bin"] if self._environment else []), f"{_HOME}/bin"]
        pythons = ":".join(
            os.fsdecode(COPY + posixpath.dirname(each.program)) for each in selection.environments
        )
        self._own: dict[str, str | None] = {
            **dict.fromkeys(_WITHHELD),
            **_FIXED,
            # The second name is that of uv's older releases.
            **dict.fromkeys(("UV_PYTHON_SEARCH_PATH", "UV_TEST_PYTHON_PATH"), pythons or None),
            "VIRTUAL_ENV": self._environment if "VIRTUAL_ENV" in job.variables else None,
        }

    @property
    def variables(self) -> dict[str, str]:
        path = ":".join(filter(None, [*self._tool_folders, self._job.variables.get("PATH")]))
        variables = {**self._job.variables, **self._own, "PATH": path}
        return {name: value for name, value in variables.items() if value is not None}

    def entries(self) -> Iterator[Entry]:
        sources = inside_files(__package__)
        return with_folders(
            [
                *(
                    file_entry(b"startup/_ambit_tools/" + name.encode(), text)
                    for name, text in sources.items()
                ),
                file_entry(b"startup/settings", settings_file(self._settings())),
                file_entry(b"startup/bash_env", self._bash_start(sources["activate.sh"])),
                file_entry(b"startup/.curlrc", b""),
                # apt downloads as a user of its own.
                Entry(b"tmp", Kind.FOLDER, attributes=Attributes(0o1777, CHANGED_MTIME * NANOSECONDS)),
                *self._programs(sources["uv.sh"]),
                *self._confined_programs(),
                *self._environments(),
            ]
        )

    def _settings(self) -> dict[str, Any]:
        return {
            **self._modules,
            "copy": COPY.decode(),
            "home": _HOME,
            "mounts": [each.target for each in self._job.mounts],
            "tool_folders": self._tool_folders,
            "variables": {name: (ours, self._job.variables.get(name)) for name, ours in self._own.items()},
            "pythons": {
                folder.decode(): (os.fsdecode(COPY + python.program), list(map(os.fsdecode, python.sites)))
                for python, folder in self._selection.environments.items()
            },
        }

    def _bash_start(self, activate: bytes) -> bytes:
        given = self._job.variables.get("BASH_ENV", "")
        is_private = given.startswith((f"{_HOME}/", "/oracle/"))
        lines = [os.fsencode(f"source {shlex.quote(given)}\n")] if is_private else []
        # A function in the place of `source` makes a sourced file's `declare` local, so only some get it.
        if any("bin/activate" in text for text in (*self._job.command, *texts_in(self._files))):
            lines += [b"_ambit_environments=%s/environments\n" % HOME, activate]
        return b"".join(lines)

    def _programs(self, uv_script: bytes) -> Iterator[Entry]:
        paths = {name: self._selection.paths[path] for name, path in self._selection.names.items()}
        for name, path in paths.items():
            if name in (b"uv", b"uvx") and {b"uv", b"bash"} <= paths.keys():
                values = {
                    "uv": os.fsdecode(paths[b"uv"]),
                    "home": _HOME,
                    "environment": self._environment or "",
                }
                project, its_environment = map(os.fsdecode, self._selection.project or (b"", b""))
                values |= {"copy": COPY.decode(), "project": project, "project_environment": its_environment}
                heading = " ".join(f"{key}={shlex.quote(value)}" for key, value in values.items())
                yield _script(
                    b"bin/" + name, b"#!%s\n%s\n%s" % (paths[b"bash"], os.fsencode(heading), uv_script)
                )
            elif not path.startswith(HOME):
                yield Entry(b"bin/" + name, Kind.LINK, target=path)
            elif prefix_of(path).decode() != self._environment:
                # Python finds its environment only if it is started by its path there.
                yield _script(b"bin/" + name, b'#!%s\nexec %s "$@"\n' % (paths.get(b"sh", b"/bin/sh"), path))

    def _confined_programs(self) -> Iterator[Entry]:
        selection = self._selection
        python, shell = next(iter(selection.environments), None), selection.add(b"sh")
        if python is None or shell is None:
            return
        for name in (b"lsb_release", b"rustc"):
            yield _script(b"stubs/" + name, b"#!%s\n" % shell)
        for name in _PACKAGE_MANAGERS:
            if name not in selection.names and selection.find(name):
                start = b'%s -IS -c "%s" %s "$@"' % (COPY + python.program, _CONFINE, name)
                yield _script(b"bin/" + name, b"#!%s\nexec %s\n" % (shell, start))

    def _environments(self) -> Iterator[Entry]:
        selection = self._selection
        for python, folder in selection.environments.items():
            top, program = posixpath.basename(folder), COPY + python.program
            settings = b"home = %s\ninclude-system-site-packages = false\n" % posixpath.dirname(program)
            yield file_entry(top + b"/pyvenv.cfg", settings + b"version = %s\n" % python.version)
            yield Entry(b"%s/lib/python%s/site-packages" % (top, python.version), Kind.FOLDER)
            yield Entry(top + b"/lib64", Kind.LINK, target=b"lib")
            names = [
                name for name, path in selection.names.items() if prefix_of(selection.paths[path]) == folder
            ]
            for name in {b"python", *names}:
                yield Entry(b"%s/bin/%s" % (top, name), Kind.LINK, target=program)


def _script(path: bytes, text: bytes) -> Entry:
    return Entry(path, Kind.EXECUTABLE, len(text), chunks=(text,))
