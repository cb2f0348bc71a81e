"""Runs the tests, then reports them under the names that the data set lists.

It runs on the case's own Python, which may be as old as 3.5.
"""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

RAW_REPORT = "/tmp/swebench-junit.xml"


def pytest_key(test_id: str) -> str:
    """A pytest id as JUnit has it: the path dotted, and the parameters untouched."""
    head, bracket, parameters = test_id.partition("[")
    path, separator, names = head.replace("::()", "").partition("::")
    module = path[:-3] if path.endswith(".py") else path
    return (
        (module.replace("/", ".") + "." + names.replace("::", ".") if separator else head)
        + bracket
        + parameters
    )


def statuses_by_name(report: ElementTree.Element) -> "dict[str, list[str]]":
    found = {}  # type: dict[str, list[str]]
    for case in report.iter("testcase"):
        owner, name = case.get("classname", ""), case.get("name", "")
        tags = {child.tag for child in case}
        status = "failure" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        # As pytest, unittest, Python 3.11's unittest, a docstring and SymPy name a test.
        names = (owner + "." + name, name + " (" + owner + ")", name + " (" + owner + "." + name + ")")
        for each in {case.get("description", ""), name, *names}:
            found.setdefault(each, []).append(status)
    return found


def statuses_of(test_id: str, found: "dict[str, list[str]]") -> "list[str]":
    key = test_id if test_id in found else pytest_key(test_id)
    if key in found or key.count("[") <= key.count("]"):
        return found.get(key, [])
    # The id was cut off at a space in its parameters, so it stands for every test that starts so.
    cut = [status for name in found if name.startswith(key + " ") for status in found[name]]
    return cut or [status for name in found if name.startswith(key) for status in found[name]]


def main() -> int:
    with open("/oracle/tests.json", encoding="utf-8") as file:
        lists = json.load(file)
    options = os.environ.get("PYTEST_ADDOPTS", "") + " --junitxml=" + RAW_REPORT
    exit_code = subprocess.call(sys.argv[1:], env=dict(os.environ, PYTEST_ADDOPTS=options))
    if not os.path.exists(RAW_REPORT):
        return exit_code or 2
    found = statuses_by_name(ElementTree.parse(RAW_REPORT).getroot())
    suite = ElementTree.Element("testsuite")
    for name, allowed in (("fail_to_pass", {"passed"}), ("pass_to_pass", {"passed", "skipped"})):
        for test_id in lists[name]:
            statuses = set(statuses_of(test_id, found))
            case = ElementTree.SubElement(suite, "testcase", name=test_id)
            if not statuses or statuses - allowed:
                ElementTree.SubElement(case, "failure", message=", ".join(sorted(statuses)) or "not reported")
    ElementTree.ElementTree(suite).write("/verdict/junit.xml", encoding="utf-8")
    # A test that is not listed may fail. An exit status that no failure explains is passed on.
    return 0 if any("failure" in statuses for statuses in found.values()) else exit_code


sys.exit(main())
