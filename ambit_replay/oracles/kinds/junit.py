"""Per-test results from JUnit XML."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal
from xml.parsers import expat

TestStatus = Literal["passed", "skipped", "failed"]
_SEVERITY: tuple[TestStatus, ...] = ("passed", "skipped", "failed")
# Code under test can write the report.
MAX_ELEMENTS, MAX_DEPTH = 1_000_000, 100
_MAX_MESSAGE = 500
_OUTCOMES: dict[str, TestStatus] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_PYTEST_OPTIONS = "--junitxml=/verdict/junit.xml --continue-on-collection-errors -p no:cacheprovider"


@dataclass(frozen=True)
class TestReport:
    """The outcome of one test."""

    status: TestStatus
    message: str = ""


def pytest_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """What makes pytest leave its report in /verdict, however it is started."""
    return {"PYTEST_ADDOPTS": f"{_PYTEST_OPTIONS} {variables.get('PYTEST_ADDOPTS', '')}".strip()}


def read_junit(reports: Iterable[bytes], is_file: Callable[[str], bool]) -> dict[str, TestReport]:
    """Results by test id. A test that is reported twice gets the worse. Raises `ValueError`."""
    reader = _Reader(functools.lru_cache(1024)(is_file))
    for report in reports:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = _refuse_declarations
        parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
        parser.CharacterDataHandler = reader.text
        try:
            parser.Parse(report, True)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(f"it is not XML: {error}") from None
    return reader.results


def _refuse_declarations(_name: str, _system: str | None, _public: str | None, has_subset: bool) -> None:
    if has_subset:
        raise ValueError("it is not a JUnit report: it declares entities or attributes of its own")


@dataclass
class _Open:
    """An element that has not ended. `outcomes` holds the messages of a test's children, by their tags."""

    tag: str
    attributes: dict[str, str]
    text: str = ""
    outcomes: dict[str, str] = field(default_factory=dict)


class _Reader:
    """Parses a JUnit report as a stream.

    Keeps the open elements and no tree, which would take many times the size of the report.
    """

    def __init__(self, is_file: Callable[[str], bool]) -> None:
        self.results: dict[str, TestReport] = {}
        self._is_file = is_file
        self._open: list[_Open] = []
        self._elements = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._elements += 1
        if not self._open and tag not in ("testsuites", "testsuite"):
            raise ValueError("it is not a JUnit report")
        if len(self._open) == MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if self._elements > MAX_ELEMENTS:
            raise ValueError(f"it has more than {MAX_ELEMENTS} elements")
        self._open.append(_Open(tag, attributes))

    def text(self, text: str) -> None:
        element = self._open[-1]
        element.text += text[: _MAX_MESSAGE - len(element.text)]

    def end(self, tag: str) -> None:
        element = self._open.pop()
        if tag in _OUTCOMES:
            message = element.attributes.get("message") or element.text
            self._open[-1].outcomes.setdefault(tag, message[:_MAX_MESSAGE])
        elif tag == "testcase":
            test_id, result = _test_id(element.attributes, self._is_file), _result(element)
            earlier = self.results.get(test_id, result)
            self.results[test_id] = max(earlier, result, key=lambda each: _SEVERITY.index(each.status))


def _test_id(case: Mapping[str, str], is_file: Callable[[str], bool]) -> str:
    """pytest's own id where the class name leads to a Python file, and otherwise CLASS::NAME."""
    class_name, name = case.get("classname", ""), case.get("name", "")
    parts = class_name.split(".", 32)
    for length in range(len(parts), 0, -1):
        path = "/".join(parts[:length]) + ".py"
        if all(parts[:length]) and is_file(path):
            return "::".join([path, *parts[length:], name])
    return f"{class_name}::{name}" if class_name else name or "(unfinished)"


def _result(case: _Open) -> TestReport:
    if not case.attributes.get("name"):
        # pytest leaves this for the test during which it was told to exit.
        return TestReport("failed", "the run ended during this test")
    for tag, status in _OUTCOMES.items():
        if tag in case.outcomes:
            return TestReport(status, case.outcomes[tag])
    # Some runners say it with an attribute alone.
    was_left_out = case.attributes.get("status") in ("skipped", "notrun", "disabled")
    return TestReport("skipped" if was_left_out else "passed")
