"""Reads from an oracle's command and scripts which test runner they start, and on what.

A script is read as text and never run. Where it cannot be understood, the safer reading is taken.
"""

import functools
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, pairwise

from ambit_replay.store.trees.entries import Entry, Kind, Tree, entry_below, walk

MAX_SOURCE_BYTES = 2**20
_MAX_TEXT_BYTES = 16 * 2**20
_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|perl|ruby")
_WRAPPER = re.compile(r"(?s)env|exec|-.*|\w+=.*")
_CHANGE_OF_FOLDER = re.compile(r"""(?:(?<![\w-])cd|--chdir)[\s=]+(?:"([^"]+)"|'([^']+)'|([^\s;&|)]+))""")
_SEARCH_PATH = re.compile(r"""PYTHONPATH=["']?([^\s"';]+)""")
_PYTEST = re.compile(r"""(?<![\w.-])(?:pytest\.main|pytest|py\.test)(?![\w.=<>:-])([^\n;&|>]*)""")
_NOT_A_START = re.compile(r"(?m)^[ \t]*(#|import |from ).*|\binstall\b[^\n;&|]*")
_UNITTEST = re.compile(r"""-m["',\s]+unittest|\.discover\(""")
_SWITCH = re.compile(r"-[qvxsl]+|-r\w+|--\S+=.*")
_SETTINGS_OPTION = re.compile(r"(?:\s-c\s*|\s--config-file[= ]|\s@)(\S+)")


class RunnerCommand:
    """How one oracle starts its tests.

    Attributes:
        text: The command, its variables, and the scripts that it may run.
        working_folders: The workspace, and the folders in it that the command changes to.
        scripts: The files of the base that the command runs.
    """

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        own_scripts: Iterable[str],
        base: Tree,
        overlay: Tree | None,
    ) -> None:
        self._command, self._variables, self._base, self._overlay = command, variables, base, overlay
        line = " ".join(command)
        self.working_folders = _working_folders(line)
        self.scripts = list(self._in_base(_programs(command)))
        in_base = (entry_below(base.folder, os.fsencode(path)) for path in self.scripts)
        shell_scripts = [text_of(each) for each in in_base if each and not each.path.endswith(b".py")]
        self.text = "\n".join([line, *own_scripts, *shell_scripts]).replace("\\\n", " ")
        # The scripts may change to more folders than the command does.
        self.working_folders = _working_folders(self.text)
        self._pytest_arguments: list[str] = _PYTEST.findall(_NOT_A_START.sub("", self.text))

    @property
    def starts_pytest(self) -> bool:
        return bool(self._pytest_arguments)

    @property
    def starts_unittest(self) -> bool:
        return bool(_UNITTEST.search(self.text))

    @property
    def obeys_ignore(self) -> bool:
        """Whether `--ignore` in PYTEST_ADDOPTS is sure to keep a file from being collected."""
        globs = any("*" in arguments or "$(" in arguments for arguments in self._pytest_arguments)
        resets = self.mentions(r"PYTEST_ADDOPTS|env -|\benv=|\b[tn]ox\b|xargs")
        return self.starts_pytest and not (self.starts_unittest or globs or resets)

    @property
    def imports_from_workspace(self) -> bool:
        """`python -c`, `python -m` and whatever a shell script starts would import a candidate's json.py."""
        program, script, *_ = (*self._command, "")
        is_own_script = posixpath.basename(program).startswith("python") and script.startswith("/oracle/")
        return (
            not is_own_script or "PYTHONPATH" in self._variables or self.starts_pytest or self.starts_unittest
        )

    @property
    def search_path(self) -> list[str]:
        """The folders in PYTHONPATH, wherever it is set."""
        values = [self._variables.get("PYTHONPATH", ""), *_SEARCH_PATH.findall(self.text)]
        names = (
            re.sub(r"^\$[{(]?(PWD|pwd)[)}]?", ".", name) for value in values for name in value.split(":")
        )
        return [posixpath.join(folder, name) for name in names for folder in self.working_folders]

    @property
    def options(self) -> str:
        """All that pytest is given on its command line."""
        given = [*self._command, *self._pytest_arguments, self._variables.get("PYTEST_ADDOPTS", "")]
        return " ".join(given)

    @property
    def settings_files(self) -> list[str]:
        """The files of the base that pytest is told to read its settings or arguments from."""
        return list(self._in_base(_SETTINGS_OPTION.findall(self.options)))

    @functools.cached_property
    def test_paths(self) -> list[str]:
        """The paths in the workspace that tests are collected from. An empty path is all of it."""
        named = [list(self._paths_in(arguments)) for arguments in self._pytest_arguments]
        if self.starts_unittest or not (named and all(named)):
            return [""]
        return [path for paths in named for path in map(in_workspace, paths) if path is not None]

    def mentions(self, pattern: str) -> bool:
        """Whether a regular expression is found in the command or its scripts."""
        return bool(re.search(pattern, self.text))

    def _paths_in(self, arguments: str) -> Iterator[str]:
        words = re.findall(r"""[^\s"',()\[\]]+""", arguments)
        for before, word in pairwise(["", *words]):
            path = word.partition("::")[0]
            if word.startswith("-") or (before.startswith("-") and not _SWITCH.fullmatch(before)):
                continue
            if path.startswith("/"):
                # Any other place may be a link to the workspace.
                yield path if re.match(r"/(oracle|tests|workspace)(/|$)", path) else ""
                continue
            places = [posixpath.join(folder, path) for folder in self.working_folders]
            # A word that is no known path may be a variable that holds any path.
            yield from [each for each in places if self._exists(each)] or [""]

    def _exists(self, name: str) -> bool:
        path = os.fsencode(in_workspace(name) or "")
        return any(entry_below(tree.folder, path) for tree in (self._base, self._overlay) if tree)

    def _in_base(self, names: Sequence[str]) -> Iterator[str]:
        places = (posixpath.join(folder, name) for folder in self.working_folders for name in names)
        for path in filter(None, map(in_workspace, places)):
            entry = entry_below(self._base.folder, os.fsencode(path))
            if entry and entry.kind is not Kind.FOLDER:
                yield path


def in_workspace(path: str) -> str | None:
    """Return a path relative to the workspace, or None if it is outside."""
    absolute = posixpath.normpath(posixpath.join("/workspace", path)) + "/"
    return absolute.removeprefix("/workspace/").rstrip("/") if absolute.startswith("/workspace/") else None


def text_of(entry: Entry) -> str:
    """Return a file's text, or nothing if it is too large to be source code."""
    return b"".join(entry.chunks).decode(errors="replace") if entry.size <= MAX_SOURCE_BYTES else ""


def texts_in(tree: Tree, left_out: bytes | None = None) -> Iterator[str]:
    """Yield the text of a tree's small files, up to 16 MiB in all, but for those at the path `left_out`."""
    room = _MAX_TEXT_BYTES
    for entry in walk(tree.folder, skip=lambda path: path == left_out):
        text = text_of(entry)
        if (room := room - len(text)) < 0:
            return
        yield text


def _working_folders(text: str) -> list[str]:
    named = ("".join(found) for found in _CHANGE_OF_FOLDER.findall(text))
    return list(dict.fromkeys(["", *filter(None, map(in_workspace, named))]))[:100]


def _programs(command: Sequence[str]) -> list[str]:
    """Return the program that a command comes down to, and its script. In a line of shell, the last."""
    programs: list[str] = []
    while command := list(dropwhile(_WRAPPER.fullmatch, command)):
        program, *arguments = command
        programs.append(program)
        if not (arguments and _INTERPRETER.fullmatch(posixpath.basename(program))):
            break
        script, *command = arguments
        if program.endswith("sh") and re.fullmatch(r"-\w*c", script) and command:
            last = re.split(r"&&|[;\n]", command[0].strip().rstrip(";"))[-1]
            command = [word.strip("\"'") for word in last.split()]
        elif not (script.startswith("/oracle/") and command and command[0] in ("env", "bash", "sh")):
            return [*programs, script]
    return programs
