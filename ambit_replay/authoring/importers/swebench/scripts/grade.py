"""Runs the tests, then reports them under the ids that the data set lists.

Those ids were read from the logs of another environment, by parsers that rewrite some of them.
This runs on the case's own Python, which may be as old as 3.5.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

# The guards watch /verdict for writes by the answer.
RAW_REPORT, FUNCTION_REPORT = "/verdict/raw-junit", "/verdict/raw-functions"
OBSERVER = "/oracle/observe_functions.py"
MAX_MESSAGE = 400


def junit_name(test_id: str) -> str:
    """Write a node id as JUnit has it: the path dotted, and the parameters untouched."""
    head, bracket, parameters = test_id.partition("[")
    path, separator, names = head.replace("::()", "").partition("::")
    if not separator:
        return test_id
    return (
        re.sub(r"\.py$", "", path).replace("/", ".") + "." + names.replace("::", ".") + bracket + parameters
    )


def as_parsed(name: str) -> "set[str]":
    """Return what SWE-bench's log parsers could have made of a test's name."""
    name = " ".join(name.replace("/workspace", "/testbed").split())
    if "[" not in name:
        return {name}
    numbered_buttons = name.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3")
    without_colours = re.sub(r"\[\d+m", "", name)
    first_words = {name.split()[0], numbered_buttons.split()[0]}
    last_part_of_path = re.sub(r"^([^\[]*)\[/(?!/)(?:[^*]*/)?([^*/]*)\][^\]]*$", r"\1[/\2]", name.split()[0])
    return {name, numbered_buttons, without_colours, last_part_of_path} | first_words


def plain_counters(name: str) -> str:
    """Write repeated parameters as [20] and [21]. From version 8, they are numbered [2_0] and [2_1]."""
    head, bracket, parameters = name.partition("[")
    return head + bracket + re.sub(r"(?<=\d)_(?=\d+(?:[-\]]|$))", "", parameters)


class Results:
    """The statuses of the tests that ran, by each name that a data set may have for them.

    A status may go on, after a colon, with the test's message.
    """

    def __init__(self) -> None:
        self.has_failure = False
        self._exact = {}  # type: dict[str, set[str]]
        self._rewritten = {}  # type: dict[str, set[str]]

    def add(self, owner: str, name: str, status: str, description: str = "") -> None:
        self.has_failure |= status.startswith("failed")
        # A node id, a bare function, unittest before and from Python 3.11, and a docstring's first line.
        dotted = owner + "." + name
        for each in {dotted, name, name + " (" + owner + ")", name + " (" + dotted + ")", description} - {""}:
            self._exact.setdefault(each, set()).add(status)
        for each in (as_parsed(dotted) | as_parsed(description)) - {""}:
            self._rewritten.setdefault(plain_counters(each), set()).add(status)

    def statuses_of(self, test_id: str) -> "set[str]":
        name = junit_name(test_id)
        # unittest does not end the line of a test whose subtests fail, so the next test's name follows it.
        for each in (test_id, name, test_id.rpartition(" ... ")[2]):
            if each in self._exact:
                return self._exact[each]
        name = plain_counters(name)
        if name in self._rewritten or name.count("[") <= name.count("]"):
            return self._rewritten.get(name, set())
        # The id was cut off inside its parameters, so it stands for every test that starts so.
        return {
            status for each in self._rewritten if each.startswith(name) for status in self._rewritten[each]
        }


def prepare_files(deleted: "list[str]", observed: "list[str]") -> None:
    """Remove the files that the row's tests delete, and add the observer to those that need it."""
    for path in deleted:
        with contextlib.suppress(OSError):
            os.remove(path)
    for path in observed:
        with open(OBSERVER, "rb") as observer, open(path, "ab") as tests:
            tests.write(b"\n\n" + observer.read())


def status_of(case: ElementTree.Element) -> str:
    for tag, status in (("failure", "failed"), ("error", "failed"), ("skipped", "skipped")):
        for child in case.findall(tag):
            return (status + ": " + child.get("message", "")[:MAX_MESSAGE]).rstrip(": ")
    return "passed"


def read_results() -> Results:
    results = Results()
    if os.path.exists(RAW_REPORT):
        for case in ElementTree.parse(RAW_REPORT).iter("testcase"):
            status = status_of(case)
            results.add(case.get("classname", ""), case.get("name", ""), status, case.get("description", ""))
        os.remove(RAW_REPORT)
    if os.path.exists(FUNCTION_REPORT):
        with open(FUNCTION_REPORT, encoding="utf-8") as file:
            for line in file:
                results.add(*json.loads(line))
        os.remove(FUNCTION_REPORT)
    return results


def main() -> int:
    with open("/oracle/tests.json", encoding="utf-8") as file:
        settings = json.load(file)
    prepare_files(settings["deleted"], settings["observed"])
    options = os.environ.get("PYTEST_ADDOPTS", "") + " --junitxml=" + RAW_REPORT
    exit_code = subprocess.call(sys.argv[1:], env=dict(os.environ, PYTEST_ADDOPTS=options))
    results, suite = read_results(), ElementTree.Element("testsuite")
    for name, allowed in (("fail_to_pass", {"passed"}), ("pass_to_pass", {"passed", "skipped"})):
        for test_id in settings[name]:
            statuses = results.statuses_of(test_id)
            case = ElementTree.SubElement(suite, "testcase", name=test_id)
            wrong = [each for each in statuses or ["not reported"] if each.partition(":")[0] not in allowed]
            if wrong:
                message = "".join(filter(str.isprintable, " ".join(min(wrong).split())))
                ElementTree.SubElement(case, "failure", message=re.sub("^failed: ", "", message))
    ElementTree.ElementTree(suite).write("/verdict/junit.xml", encoding="utf-8")
    # A test that is not listed may fail. An exit status that no failure explains is passed on.
    return 0 if results.has_failure else exit_code


if __name__ == "__main__":
    sys.exit(main())
