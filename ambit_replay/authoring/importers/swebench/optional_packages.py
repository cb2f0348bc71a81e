"""Finds the optional packages without which a row's fail-to-pass tests would be skipped.

SWE-bench's images hold all that a project lists for its tests, so a row can depend on any of that.
"""

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Sequence

from ambit_replay.authoring.history.projects.missing import package_of
from ambit_replay.authoring.history.projects.setup import package_name
from ambit_replay.authoring.history.snapshot import Snapshot

_LIST = re.compile(r"([^/]+/){0,2}[^/]*(requirements|environment)[^/]*(/[^/]+)?\.(txt|in|ya?ml)")
_LISTED = re.compile(r"(?m)^[ -]*([A-Za-z][\w.-]*) *(?:$|[\[<>=!~;#])")
_CONDITION = re.compile(r"(?i)[\w.]*(skip|requires|needs)")


def optional_packages(fail_to_pass: Sequence[str], test_files: Sequence[str], project: Snapshot) -> list[str]:
    """Return the packages in the project's lists that a condition on one of the tests mentions."""
    lists = (project.text(path) for path in project.files if _LIST.fullmatch(path))
    listed = {package_name(name) for text in lists for name in _LISTED.findall(text)} - {"python", "pytest"}
    names = {*fail_to_pass, *(re.split(r"[ \[]", test)[0].rpartition("::")[2] for test in fail_to_pass)}
    text = " ".join(each for path in test_files for each in _conditions(project.text(path), names)).lower()
    words = {*re.findall(r"[a-z][a-z0-9]*", text), *re.findall(r"[a-z][a-z0-9-]*", text)}
    return sorted(listed.intersection(package_of(word, listed) for word in words))


def _conditions(source: str, names: Collection[str]) -> Iterator[str]:
    """Yield the decorators that may skip the tests of these names or docstrings, or skip their classes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    classes = [(each.body, each.decorator_list) for each in module.body if isinstance(each, ast.ClassDef)]
    for body, of_class in [(module.body, []), *classes]:
        for test in body:
            if not isinstance(test, ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            if test.name in names or (ast.get_docstring(test) or "").partition("\n")[0] in names:
                yield from filter(_CONDITION.match, map(ast.unparse, [*test.decorator_list, *of_class]))
