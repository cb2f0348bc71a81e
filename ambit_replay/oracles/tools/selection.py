"""Finds the oracle's tools in a case's unchanged root."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ambit_replay.oracles.tools.root import Root, prefix_of
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.store.trees.entries import Entry, Kind

# Both names are short because they replace paths such as /usr/lib inside programs.
COPY = b"/.oracle"
HOME = b"/.oracle-home"
# A root may keep programs here for its oracle alone.
EXTRA_FOLDER = b"/opt/oracle/bin"
PYTHON_NAME = re.compile(rb"python(\d(\.\d+t?)?)?")
TOOL_NAME = re.compile(
    PYTHON_NAME.pattern + rb"|pip[\d.]*|py\.?test(-3)?|uvx?|tox|nox|coverage|nosetests|virtualenv"
    rb"|bash|sh|dash|curl|wget|jq|[gm]?awk|[ef]?grep|sed|diff|cmp|find|xargs|which"
    rb"|\[|base64|basename|cat|chmod|chown|comm|cp|cut|date|dirname|echo|env|expr|false|head|id|ln|ls|mkdir"
    rb"|mktemp|mv|nproc|od|paste|printf|pwd|readlink|realpath|rm|rmdir|seq|sleep|sort|stat|tail|tee|test"
    rb"|timeout|touch|tr|true|uname|uniq|wc|md5sum|sha\d+sum"
)
_SHEBANG = re.compile(rb"#![ \t]*(/\S+)[ \t]*([^\n]*)")
_MAX_SHEBANG = 256


@dataclass(frozen=True)
class Python:
    """A Python of the root's. Its paths are those in the root."""

    program: bytes
    library: bytes
    # Its folders of packages, in the order of `sys.path`. Some may not exist yet.
    sites: tuple[bytes, ...]

    @property
    def version(self) -> bytes:
        return posixpath.basename(self.library).removeprefix(b"python")


@dataclass
class Selection:
    """The oracle's tools. `unprotected` matches the programs that are left to the answer."""

    root: Root
    search_path: Sequence[bytes]
    unprotected: Patterns
    # Each tool's path in the root, by the name that the oracle finds it under.
    names: dict[bytes, bytes] = field(default_factory=dict)
    # Each tool's path in the oracle's sandbox, by its path in the root.
    paths: dict[bytes, bytes] = field(default_factory=dict)
    # Each Python has a virtual environment, which takes what the oracle installs.
    environments: dict[Python, bytes] = field(default_factory=dict)
    # The folder of a uv project that the root has, and the oracle's environment with its packages.
    project: tuple[bytes, bytes] | None = None

    def add_usual_tools(self) -> None:
        for folder in (*self.search_path, EXTRA_FOLDER):
            for name in filter(TOOL_NAME.fullmatch, self.root.names(folder)):
                self.add(name)
                # So that a script which names this one by its path needs no copy of its own.
                self._add_path(folder + b"/" + name)
        # Otherwise the candidate could supply the one of these that the root lacks.
        for name, other in ((b"python", b"python3"), (b"python3", b"python")):
            if other in self.names and self.find(name) is None:
                self.names.setdefault(name, self.names[other])

    def add_project(self, folder: bytes) -> None:
        """Add the environment that `uv run` would use in a folder, if the root has a project there."""
        programs = folder.rstrip(b"/") + b"/.venv/bin"
        is_project = b"uv" in self.names and self.root.file(folder + b"/pyproject.toml")
        if is_project and (python := self._add_path(programs + b"/python")) and python.startswith(HOME):
            self.project = (folder.rstrip(b"/"), prefix_of(python))
            for name in self.root.names(programs):
                self._add_path(programs + b"/" + name)

    def add(self, program: bytes) -> bytes | None:
        """Make a program a tool, and return its path for the oracle, or None if the root has no such one."""
        if b"/" in program:
            return self._add_path(posixpath.normpath(program)) if program.startswith(b"/") else None
        if program not in self.names:
            path = self.find(program)
            if path is None or self._add_path(path) is None:
                return None
            self.names[program] = path
        return self.paths[self.names[program]]

    def find(self, name: bytes) -> bytes | None:
        """Return the path of the root's program of that name."""
        paths = (folder + b"/" + name for folder in (*self.search_path, EXTRA_FOLDER))
        return next(filter(self._is_program, paths), None)

    def redirected(self, script: bytes) -> bytes:
        """Make a script's interpreter a tool, and return the script with its first line changed to suit."""
        found = _SHEBANG.match(script, endpos=_MAX_SHEBANG)
        if not found:
            return script
        if found[1].endswith(b"/env"):
            self.add(next((word for word in found[2].split() if not word.startswith(b"-")), b"sh"))
        return b"#!" + (self.add(found[1]) or found[1]) + script[found.end(1) :]

    def interpreter_of(self, script: Entry) -> list[bytes]:
        """Return the words that start a script with a tool, or none if it names no interpreter."""
        found = _SHEBANG.match(self.redirected(_start_of(script)))
        return [word.strip() for word in found.groups() if word.strip()] if found else []

    def _is_program(self, path: bytes) -> bool:
        entry = self.root.file(path)
        return entry is not None and entry.kind is Kind.EXECUTABLE

    def _add_path(self, path: bytes) -> bytes | None:
        if path not in self.paths:
            entry = self.root.file(path)
            if not entry or entry.kind is not Kind.EXECUTABLE or self.unprotected.match(path[1:]):
                return None
            self.paths[path] = COPY + path
            if python := _python_at(self.root, path):
                folder = self.environments.setdefault(python, b"%s/python%d" % (HOME, len(self.environments)))
                self.paths[path] = folder + b"/bin/python"
            self.redirected(_start_of(entry))
        return self.paths[path]


def folders_in(variables: Mapping[str, str], name: str) -> list[bytes]:
    """Return the absolute folders that a variable such as `PATH` lists."""
    folders = os.fsencode(variables.get(name, "")).split(b":")
    return [posixpath.normpath(each) for each in folders if each.startswith(b"/")]


def _start_of(entry: Entry) -> bytes:
    return next(iter(entry.chunks), b"")[:_MAX_SHEBANG]


def _python_at(root: Root, path: bytes) -> Python | None:
    """Describe a program if it is CPython 3.6 or later, or a virtual environment's link to it."""
    if not PYTHON_NAME.fullmatch(posixpath.basename(path)):
        return None
    environment = _environment_of(root, path)
    settings = dict(re.findall(rb"(?m)^([\w-]+) *= *(.*)$", root.text(environment + b"/pyvenv.cfg")))
    choices = [path, settings[b"home"] + b"/python3"] if b"home" in settings else [path]
    for program in filter(None, map(root.resolve, choices)):
        prefix = prefix_of(program)
        for library in _libraries(root, prefix, posixpath.basename(program)):
            name = posixpath.basename(library)
            sites = _sites(prefix, name) if settings.get(b"include-system-site-packages") != b"false" else []
            own = [b"%s/lib/%s/site-packages" % (environment, name)] if settings else []
            return Python(program, library, (*own, *sites))
    return None


def _environment_of(root: Root, path: bytes) -> bytes:
    return prefix_of((root.resolve(posixpath.dirname(path)) or b"") + b"/python")


def _libraries(root: Root, prefix: bytes, program: bytes) -> Iterable[bytes]:
    for folder in (prefix + b"/lib", prefix + b"/lib64"):
        names = root.names(folder)
        for name in [program] if b"." in program else names:
            version = re.fullmatch(rb"python3\.(\d+)t?", name)
            if version and int(version[1]) >= 6 and root.file(b"%s/%s/os.py" % (folder, name)):
                yield folder + b"/" + name


def _sites(prefix: bytes, name: bytes) -> list[bytes]:
    """List where CPython, Debian and Red Hat keep packages."""
    system = [b"/local/lib/%s/dist-packages" % name, b"/lib/python3/dist-packages"]
    system += [b"/local/%s/%s/site-packages" % (each, name) for each in (b"lib64", b"lib")]
    usual = [b"/%s/%s/site-packages" % (each, name) for each in (b"lib64", b"lib")]
    return [prefix + each for each in (*(system if prefix == b"/usr" else ()), *usual)]
