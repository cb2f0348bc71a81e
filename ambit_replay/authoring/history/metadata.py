"""What a Python project declares about itself, whichever tool builds it."""

import email.parser
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ambit_replay.authoring.history.project_files import (
    lines,
    read_ini,
    read_pyproject,
    requirement_lines,
    setup_arguments,
    table,
)
from ambit_replay.authoring.history.snapshot import Snapshot

PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO")
RUNTIME = ""
_REQUIREMENTS_FILE = re.compile(
    r"((requirements|tests?)/)?[^/]*requirements[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in)"
)
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)["']""")


@dataclass
class Metadata:
    """`groups` holds requirements by the extra, group or file that names them; `RUNTIME` is one."""

    name: str = ""
    version: str = ""
    requires_python: str = ""
    classifiers: list[str] = field(default_factory=list)
    groups: dict[str, list[Requirement]] = field(default_factory=lambda: defaultdict(list))
    entry_points: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    # Folders that the build is told to take packages from.
    package_roots: list[str] = field(default_factory=list)
    # A module that the build writes from the repository's tags.
    version_file: str = ""

    def describe(self, name: Any, version: Any, requires_python: Any, classifiers: Any) -> None:
        """Fill in what is not known yet."""
        self.name = self.name or canonicalize_name(_matching(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name))
        self.version = self.version or _matching(r"[0-9][A-Za-z0-9.+!]*", version)
        self.requires_python = self.requires_python or _matching(r".*", requires_python)
        self.classifiers = self.classifiers or lines(classifiers)

    def require(self, group: str, texts: Iterable[str]) -> None:
        for text in texts:
            try:
                self.groups[canonicalize_name(group)].append(Requirement(text))
            except InvalidRequirement:
                continue  # An option of pip's, or a line for only some of tox's environments.

    def offer(self, group: str, points: Any) -> None:
        pairs = table(points).items() or [line.partition("=")[::2] for line in lines(points)]
        self.entry_points[group] |= {key.strip(): to.strip() for key, to in pairs if isinstance(to, str)}


def _matching(pattern: str, value: Any) -> str:
    return value if isinstance(value, str) and re.fullmatch(pattern, value) else ""


def read_metadata(project: Snapshot) -> Metadata:
    metadata, pyproject = Metadata(), read_pyproject(project)
    _from_release(project, metadata)
    _from_pyproject(project, pyproject, metadata)
    _from_tools(project, table(pyproject, "tool"), metadata)
    _from_poetry(table(pyproject, "tool", "poetry"), metadata)
    _from_setuptools(project, metadata)
    tox = table(read_ini(project, "tox.ini"), "testenv")
    metadata.require("tox-test", requirement_lines(project, tox.get("deps")))
    if metadata.name and (extras := lines(tox.get("extras"))):
        metadata.require("tox-test", [f"{metadata.name}[{extra}]" for extra in extras])
    if not metadata.groups[RUNTIME] and not table(pyproject, "project") and "PKG-INFO" not in project.files:
        # An application, or a setup.py that reads this file.
        metadata.require(RUNTIME, requirement_lines(project, "-r requirements.txt"))
    for path in filter(_REQUIREMENTS_FILE.fullmatch, sorted(project.files)):
        metadata.require(path, requirement_lines(project, project.text(path), posixpath.dirname(path)))
    return metadata


def _from_release(project: Snapshot, metadata: Metadata) -> None:
    headers = email.parser.HeaderParser().parsestr(project.text("PKG-INFO"))
    metadata.describe(
        headers["Name"], headers["Version"], headers["Requires-Python"], headers.get_all("Classifier")
    )
    for text in lines(headers.get_all("Requires-Dist")):
        extra = _EXTRA.search(text)
        metadata.require(extra[1] if extra else RUNTIME, [text])
    for path in filter(re.compile(r"(\w+/)?[^/]+\.egg-info/requires\.txt").fullmatch, project.files):
        group = marker = RUNTIME
        for line in lines(project.text(path)):
            if line.startswith("["):
                group, _, marker = line.strip("[]").partition(":")
            else:
                metadata.require(group, [f"{line}; {marker}" if marker else line])


def _from_pyproject(project: Snapshot, pyproject: dict[str, Any], metadata: Metadata) -> None:
    declared = table(pyproject, "project")
    metadata.describe(*map(declared.get, ("name", "version", "requires-python", "classifiers")))
    metadata.require(RUNTIME, lines(declared.get("dependencies")))
    for extra, texts in table(declared, "optional-dependencies").items():
        metadata.require(extra, lines(texts))
    for group, items in table(pyproject, "dependency-groups").items():
        included = [table(item).get("include-group") for item in items] if isinstance(items, list) else []
        metadata.require(group, [*lines(items), *(f"{metadata.name}[{each}]" for each in lines(included))])
    metadata.offer("console_scripts", declared.get("scripts"))
    for group, points in table(declared, "entry-points").items():
        metadata.offer(group, points)
    for path in lines(table(pyproject, "tool", "setuptools", "dynamic", "dependencies").get("file")):
        metadata.require(RUNTIME, requirement_lines(project, f"-r {path}"))


def _from_tools(project: Snapshot, tool: dict[str, Any], metadata: Metadata) -> None:
    for name, environment in table(tool, "hatch", "envs").items():
        for key in ("dependencies", "extra-dependencies"):
            metadata.require(f"hatch-{name}", lines(table(environment).get(key)))
    for group, texts in table(tool, "pdm", "dev-dependencies").items():
        metadata.require(group, lines(texts))
    metadata.require("dev", lines(table(tool, "uv").get("dev-dependencies")))
    flit = table(tool, "flit", "metadata")
    metadata.describe(flit.get("module"), None, flit.get("requires-python"), flit.get("classifiers"))
    metadata.require(RUNTIME, lines(flit.get("requires")))
    for extra, texts in table(flit, "requires-extra").items():
        metadata.require(extra, lines(texts))
    metadata.package_roots += [
        *lines(table(tool, "setuptools", "package-dir").get("")),
        *lines(table(tool, "setuptools", "packages", "find").get("where")),
        *lines(table(tool, "maturin").get("python-source")),
        *map(posixpath.dirname, lines(table(tool, "hatch", "build", "targets", "wheel").get("packages"))),
    ]
    written = [
        table(tool, "hatch", "build", "hooks", "vcs").get("version-file"),
        *map(table(tool, "setuptools_scm").get, ("version_file", "write_to")),
    ]
    metadata.version_file = next((path for path in lines(written) if path not in project.files), "")


def _from_poetry(poetry: dict[str, Any], metadata: Metadata) -> None:
    python = _poetry_specifier(table(poetry, "dependencies").get("python"))
    metadata.describe(poetry.get("name"), poetry.get("version"), python, poetry.get("classifiers"))
    groups = {name: table(group, "dependencies") for name, group in table(poetry, "group").items()}
    runtime, development = table(poetry, "dependencies"), table(poetry, "dev-dependencies")
    for group, wanted in [(RUNTIME, runtime), ("dev", development), *groups.items()]:
        for name, value in wanted.items():
            details = table(value) or {"version": value}
            extras = ",".join(lines(details.get("extras")))
            text = f"{name}[{extras}]{_poetry_specifier(details.get('version'))}"
            if bound := re.fullmatch(r"(<|>=)\s*(\d\.\d+)", str(details.get("python"))):
                text += f"; python_version {bound[1]} '{bound[2]}'"
            elif "markers" in details:
                text += f"; {details['markers']}"
            if name != "python":
                metadata.require("optional" if details.get("optional") else group, [text])
    metadata.offer("console_scripts", poetry.get("scripts"))
    for group, points in table(poetry, "plugins").items():
        metadata.offer(group, points)
    packages = poetry.get("packages")
    if isinstance(packages, list):
        metadata.package_roots += lines([table(package).get("from") for package in packages])


def _poetry_specifier(constraint: Any) -> str:
    if not isinstance(constraint, str) or constraint == "*" or "|" in constraint:
        return ""
    found = re.fullmatch(r"([\^~])\s*(\d{1,9}(?:\.\d{1,9})*)(\S*)", constraint)
    if not found:
        return f"=={constraint}" if constraint[:1].isdigit() else constraint
    numbers = [int(number) for number in found[2].split(".")]
    first_set = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
    place = first_set if found[1] == "^" else min(1, len(numbers) - 1)
    return f">={found[2]}{found[3]},<{'.'.join(map(str, [*numbers[:place], numbers[place] + 1]))}"


def _from_setuptools(project: Snapshot, metadata: Metadata) -> None:
    config = read_ini(project, "setup.cfg")
    from_config: dict[str, Any] = {
        **table(config, "metadata"),
        **table(config, "options"),
        "extras_require": table(config, "options.extras_require"),
        "entry_points": table(config, "options.entry_points"),
    }
    for arguments in (from_config, setup_arguments(project)):
        metadata.describe(*map(arguments.get, ("name", "version", "python_requires", "classifiers")))
        metadata.require(RUNTIME, requirement_lines(project, arguments.get("install_requires")))
        metadata.require("test", requirement_lines(project, arguments.get("tests_require")))
        for key, texts in table(arguments, "extras_require").items():
            extra, _, marker = key.partition(":")
            metadata.require(extra, [f"{text}; {marker}" if marker else text for text in lines(texts)])
        for group, points in table(arguments, "entry_points").items():
            metadata.offer(group, points)
        folders = arguments.get("package_dir")
        metadata.package_roots += lines(table(folders).get(""))
        metadata.package_roots += [line[1:].strip() for line in lines(folders) if line.startswith("=")]
