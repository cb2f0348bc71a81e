"""Per-test results from JUnit XML."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

TestStatus = Literal["passed", "skipped", "failed"]
_SEVERITY: tuple[TestStatus, ...] = ("passed", "skipped", "failed")
_MAX_MESSAGE = 500
_PYTEST_OPTIONS = "--junitxml=/verdict/junit.xml --continue-on-collection-errors -p no:cacheprovider"


@dataclass(frozen=True)
class TestReport:
    status: TestStatus
    message: str = ""


def pytest_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """What makes pytest leave its report in /verdict, however it is started."""
    return {"PYTEST_ADDOPTS": f"{_PYTEST_OPTIONS} {variables.get('PYTEST_ADDOPTS', '')}".strip()}


def read_junit(reports: Iterable[bytes], is_file: Callable[[str], bool]) -> dict[str, TestReport]:
    """Results by test id. A test that is reported twice gets the worse. Raises `ValueError`."""
    results: dict[str, TestReport] = {}
    for report in reports:
        try:
            root = ElementTree.fromstring(report)
        except (ParseError, LookupError) as error:
            raise ValueError(f"it is not XML: {error}") from None
        if root.tag not in ("testsuites", "testsuite"):
            raise ValueError("it is not a JUnit report")
        for case in root.iter("testcase"):
            test_id, result = _test_id(case, is_file), _result(case)
            earlier = results.get(test_id, result)
            results[test_id] = max(earlier, result, key=lambda each: _SEVERITY.index(each.status))
    return results


def _test_id(case: Element, is_file: Callable[[str], bool]) -> str:
    """pytest's own id where the class name leads to a Python file, and otherwise CLASS::NAME."""
    class_name, name = case.get("classname", ""), case.get("name", "")
    parts = class_name.split(".", 32)
    for length in range(len(parts), 0, -1):
        path = "/".join(parts[:length]) + ".py"
        if all(parts[:length]) and is_file(path):
            return "::".join([path, *parts[length:], name])
    return f"{class_name}::{name}" if class_name else name or "(unfinished)"


def _result(case: Element) -> TestReport:
    if not case.get("name"):
        # pytest leaves this for the test during which it was told to exit.
        return TestReport("failed", "the run ended during this test")
    statuses: dict[str, TestStatus] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
    for tag, status in statuses.items():
        if (element := case.find(tag)) is not None:
            return TestReport(status, (element.get("message") or element.text or "")[:_MAX_MESSAGE])
    # Some runners say it with an attribute alone.
    return TestReport("skipped" if case.get("status") in ("skipped", "notrun", "disabled") else "passed")
