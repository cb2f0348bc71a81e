"""Choosing, from all that a project declares, the Python and the packages that its tests need."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from ambit_replay.authoring.history.metadata import RUNTIME, Metadata
from ambit_replay.authoring.history.project_files import parse_python

_OLDEST_MINOR = 6
# Wheels for a new Python take some months to appear.
_SETTLING = timedelta(days=180)
_TEST_GROUP = re.compile(r"(^|[^a-z])test(s|ing)?($|[^a-z])")
_DEVELOPMENT_GROUP = re.compile(r"(^|[^a-z])(dev|devel|develop|development|default)($|[^a-z])")
# What projects list beside their tests' needs, to lint, measure, build and publish.
_TOOLS = re.compile(
    r"black|build|check-manifest|codecov|coverage.*|coveralls|covdefaults|diff-cover|flake8.*|hatch.*|ipdb"
    r"|ipython|isort|mypy.*|nox|pip|pre-commit.*|pycodestyle|pydocstyle|pyflakes|pylint|pyright|ruff"
    r"|setuptools.*|sphinx.*|tox.*|twine|types-.*|.*-stubs|uv|virtualenv|wheel"
    r"|pytest-(black|checkdocs|clarity|codspeed|cov|enabler|flake8|github.*|html|instafail|isort|mypy.*|pep8"
    r"|pretty|pylint|random.*|ruff|runner|sugar|watch.*|xdist)"
)
_MODULES = {
    "attrs": "attr",
    "beautifulsoup4": "bs4",
    "pillow": "pil",
    "protobuf": "google",
    "pycryptodome": "crypto",
    "pytest-cov": "coverage",
    "pytest-xdist": "xdist",
    "scikit-image": "skimage",
    "scikit-learn": "sklearn",
    "setuptools": "pkg_resources",
}
# The sandbox's system, so that the author's own does not shape the draft.
_SYSTEM = {
    "implementation_name": "cpython",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_python_implementation": "CPython",
    "platform_system": "Linux",
    "sys_platform": "linux",
}


def package_name(requirement: str) -> str:
    """What a conda or pip requirement asks for, whatever its version."""
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def choose_python(metadata: Metadata, cutoff: datetime) -> str:
    """The newest that the project supports and that was well established at the cutoff."""
    settled = cutoff - _SETTLING
    # From 3.8 on, 3.N came out in October of the year 2011 + N.
    newest = max(settled.year - 2011 - (settled.month < 10), _OLDEST_MINOR)
    named = [int(found[1]) for each in metadata.classifiers if (found := re.search(r":: 3\.(\d\d?)$", each))]
    preferred = max(min(newest, max(named, default=newest)), newest - 2, _OLDEST_MINOR)
    try:
        allowed = SpecifierSet(metadata.requires_python)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    minors = [*range(preferred, _OLDEST_MINOR - 1, -1), *range(preferred + 1, newest + 2)]
    return f"3.{next((minor for minor in minors if f'3.{minor}.99' in allowed), preferred)}"


def imported_modules(sources: Iterable[str]) -> set[str]:
    """The top-level modules, outside the standard library, that some Python sources import."""
    found: list[str] = []
    for node in (node for source in sources for node in ast.walk(parse_python(source))):
        match node:
            case ast.Import(names):
                found += [alias.name for alias in names]
            case ast.ImportFrom(str(module), _, 0):
                found.append(module)
            case ast.Call(ast.Attribute(_, "importorskip"), [ast.Constant(str(module)), *_]):
                found.append(module)
    return {name.partition(".")[0].lower() for name in found} - sys.stdlib_module_names


def is_imported(name: str, modules: Collection[str]) -> bool:
    plain = re.sub(r"^(python-|py-?)|(-python|-py|-binary)$", "", name)
    return any(each.replace("-", "_") in modules for each in (name, plain, _MODULES.get(name, name)))


def needed(metadata: Metadata, python: str, modules: Collection[str]) -> dict[str, Requirement]:
    """By name: what the project needs to run, and what its tests, which import `modules`, need besides."""

    def rank(group: str) -> int:
        return 0 if group == RUNTIME else 1 if _TEST_GROUP.search(group) else 2

    chosen: dict[str, Requirement] = {}
    for group in sorted(metadata.groups, key=rank):
        for requirement in _expanded(metadata, group, python, set()):
            name = requirement.name
            is_plugin = name.startswith("pytest") and _DEVELOPMENT_GROUP.search(group)
            is_for_tests = (rank(group) == 1 or is_plugin) and not _TOOLS.fullmatch(name)
            if group == RUNTIME or is_for_tests or is_imported(name, modules):
                # The first to name a package decides its version: a later list may pin against it.
                chosen.setdefault(name, requirement).extras |= requirement.extras
    return chosen


def added_by_the_fix(
    later: Metadata, known: Collection[str], python: str, modules: Collection[str]
) -> list[str]:
    """Without what a pinned list names only because another package needs it."""
    to_run = {each.name for each in _expanded(later, RUNTIME, python, set())}
    return [
        name
        for name in sorted(needed(later, python, modules).keys() - {*known, "pytest"})
        if name in to_run or name.startswith("pytest") or is_imported(name, modules)
    ]


def _expanded(metadata: Metadata, group: str, python: str, seen: set[str]) -> Iterator[Requirement]:
    """A group's requirements that apply in the sandbox, with the project's own extras spelt out."""
    seen.add(group)
    system = {**_SYSTEM, "python_version": python, "python_full_version": f"{python}.99", "extra": group}
    for requirement in metadata.groups.get(group, ()):
        try:
            if requirement.marker and not requirement.marker.evaluate(system):
                continue
        except (UndefinedComparison, UndefinedEnvironmentName):
            continue
        name = canonicalize_name(requirement.name)
        if name != metadata.name:
            yield Requirement(f"{name}[{','.join(requirement.extras)}]{requirement.specifier}")
            continue
        for extra in sorted(set(map(canonicalize_name, requirement.extras)) - seen):
            yield from _expanded(metadata, extra, python, seen)
