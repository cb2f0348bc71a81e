"""Chooses the Python and the packages for a project's tests, from what its build back end gave."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ambit_replay.authoring.history.projects.backend import Distribution
from ambit_replay.authoring.history.projects.settings_files import lines, read_pyproject, table
from ambit_replay.authoring.history.projects.setup import package_name
from ambit_replay.authoring.history.snapshot import Snapshot

_OLDEST_MINOR = 6
# Wheels for a new Python take some months to appear.
_SETTLING = timedelta(days=180)
_TEST_GROUP = re.compile(r"test(s|ing)?")
# What projects list beside their tests' needs, to lint, measure, build and publish.
_NOT_FOR_TESTS = re.compile(
    r"black|build|check-manifest|codecov|coverage.*|coveralls|covdefaults|diff-cover|flake8.*|hatch.*|ipdb"
    r"|ipython|isort|mypy.*|nox|pip|pre-commit.*|pycodestyle|pydocstyle|pyflakes|pylint|pyright|ruff"
    r"|sphinx.*|tox.*|twine|types-.*|.*-stubs|uv|virtualenv|wheel"
    r"|pytest-(black|checkdocs|clarity|codspeed|cov|enabler|flake8|github.*|html|instafail|isort|mypy.*|pep8"
    r"|pretty|pylint|random.*|ruff|runner|sugar|watch.*|xdist)"
)
_LISTS_REQUIREMENTS = re.compile(
    r"([^/]+/){0,2}[^/]*requirements[^/]*(/[^/]+)?\.(txt|in)|pyproject\.toml|setup\.(cfg|py)|tox\.ini|Pipfile"
)
_LISTED_NAME = re.compile(r"""(?m)(?:^|["'=:])[ \t]*([A-Za-z][\w.-]*)(?=[ \t]*(?:$|["'\[<>=!~;#]))""")
# An indented import may be optional, or for another system.
_IMPORT = re.compile(r"""(?m)^import ([\w., ]+)|^from (\w+)[\w.]* import |importorskip\(\s*["'](\w+)""")
# The sandbox's system, so that the author's own does not shape the draft.
_SYSTEM = {
    "implementation_name": "cpython",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_python_implementation": "CPython",
    "platform_system": "Linux",
    "sys_platform": "linux",
}


def choose_python(requires_python: str, classifiers: Sequence[str], cutoff: datetime) -> str:
    """Return the newest version that a project supports and that was well established at the cutoff."""
    newest = _newest_established(cutoff)
    named = [int(found[1]) for each in classifiers if (found := re.search(r":: 3\.(\d\d?)$", each))]
    preferred = max(min(newest, max(named, default=newest)), newest - 2, _OLDEST_MINOR)
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    minors = [*range(preferred, _OLDEST_MINOR - 1, -1), *range(preferred + 1, newest + 2)]
    return f"3.{next((minor for minor in minors if f'3.{minor}.99' in allowed), preferred)}"


def is_established(python: str, cutoff: datetime) -> bool:
    """Whether a version such as 3.12 had been out for half a year at the cutoff."""
    return int(python.partition(".")[2]) <= _newest_established(cutoff)


def _newest_established(cutoff: datetime) -> int:
    settled = cutoff - _SETTLING
    # From 3.8 on, 3.N came out in October of the year 2011 + N.
    return max(settled.year - 2011 - (settled.month < 10), _OLDEST_MINOR)


class Requirements:
    """The requirements that apply in the sandbox. The first to name a package decides its version."""

    def __init__(self, python: str) -> None:
        self.by_name: dict[str, Requirement] = {}
        self._system = {**_SYSTEM, "python_version": python, "python_full_version": f"{python}.99"}

    def add(self, texts: Iterable[str]) -> None:
        self._keep(self._applying(texts))

    def add_to_run(self, project: Snapshot, distribution: Distribution) -> None:
        """Add what a project needs to run. One with no metadata is taken at its files' word."""
        texts = distribution.headers.get_all("Requires-Dist", [])
        if not distribution.name:
            declared = table(read_pyproject(project), "project").get("dependencies")
            texts = lines(declared or project.text("requirements.txt").replace("--hash", "#"))
        self.add(texts)

    def add_to_test(self, project: Snapshot, distribution: Distribution) -> None:
        """Add the project's extra and its dependency group for tests, less their linters and the like."""
        groups = table(read_pyproject(project), "dependency-groups")
        extras = filter(_TEST_GROUP.fullmatch, distribution.headers.get_all("Provides-Extra", []))
        texts = [f"{distribution.name}[{extra}]" for extra in extras]
        pending = list(filter(_TEST_GROUP.fullmatch, groups))
        while pending:
            if isinstance(items := groups.pop(pending.pop(), None), list):
                texts += lines(items)
                pending += lines([table(item).get("include-group") for item in items])
        found = self._expanded(self._applying(texts), distribution, set())
        self._keep(each for each in found if not _NOT_FOR_TESTS.fullmatch(each.name))

    def _keep(self, requirements: Iterable[Requirement]) -> None:
        for requirement in requirements:
            self.by_name.setdefault(requirement.name, requirement).extras |= requirement.extras

    def _expanded(
        self, requirements: Iterable[Requirement], distribution: Distribution, seen: set[str]
    ) -> Iterator[Requirement]:
        """Replace each of the project's own extras with what it stands for."""
        for requirement in requirements:
            if requirement.name != distribution.name:
                yield requirement
                continue
            for extra in sorted(requirement.extras - seen):
                seen.add(extra)
                texts = distribution.headers.get_all("Requires-Dist", [])
                yield from self._expanded(self._applying(texts, extra), distribution, seen)

    def _applying(self, texts: Iterable[str], extra: str = "") -> Iterator[Requirement]:
        """Yield those whose markers hold, without marker or address."""
        for text in texts:
            try:
                found = Requirement(text)
                if found.marker is None or found.marker.evaluate({**self._system, "extra": extra}):
                    yield Requirement(
                        f"{package_name(found.name)}[{','.join(found.extras)}]{found.specifier}"
                    )
            except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
                continue


def declared_names(project: Snapshot) -> frozenset[str]:
    """Return every word that may name a package in a project's lists of requirements.

    Their versions are not used: such a list may be for another Python, or of the oldest that are supported.
    """
    texts = (project.text(path) for path in project.files if _LISTS_REQUIREMENTS.fullmatch(path))
    return frozenset(package_name(word) for text in texts for word in _LISTED_NAME.findall(text))


def imported_modules(sources: Iterable[str], own: Collection[str]) -> set[str]:
    """Return the top-level modules of others that some sources cannot load without, or skip tests without."""
    found = ("".join(each) for source in sources for each in _IMPORT.findall(source))
    names = (name for each in found for name in re.findall(r"(?:^|,) *(\w+)", each))
    return set(names).difference(own)
