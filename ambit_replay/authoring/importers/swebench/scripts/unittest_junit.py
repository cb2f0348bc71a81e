"""Runs a script or `-m MODULE` that uses unittest's text runner, as Django's does, and writes JUnit XML.

It runs on the case's own Python, which may be as old as 3.5.
"""

import os
import runpy
import sys
import traceback
import unittest
from xml.etree import ElementTree

RAW_REPORT = "/verdict/raw-junit"
suite = ElementTree.Element("testsuite")


def message_of(detail: object) -> str:
    """Return the reason for a skip, or the last line of an error."""
    text = traceback.format_exception_only(*detail[:2])[-1] if isinstance(detail, tuple) else str(detail)
    return "".join(filter(str.isprintable, text.partition("\n")[0]))


def record(method: str, tag: str) -> None:
    original = getattr(unittest.TextTestResult, method)

    def recording(self: object, test: unittest.TestCase, *details: object) -> None:
        # A subtest that passes says nothing of its test.
        if method != "addSubTest" or details[-1] is not None:
            owner, _, name = test.id().partition(" ")[0].rpartition(".")
            # Older Pythons give no description if the docstring starts on its second line.
            text = test.shortDescription() or getattr(test, "_testMethodDoc", None) or ""
            description = "".join(filter(str.isprintable, text.strip().partition("\n")[0].strip()))
            case = ElementTree.SubElement(
                suite, "testcase", classname=owner, name=name, description=description
            )
            if tag:
                ElementTree.SubElement(case, tag, message=message_of(details[-1] if details else ""))
        original(self, test, *details)

    setattr(unittest.TextTestResult, method, recording)


record("addSuccess", "")
for skipping in ("addSkip", "addExpectedFailure"):
    record(skipping, "skipped")
for failing in ("addError", "addFailure", "addSubTest", "addUnexpectedSuccess"):
    record(failing, "failure")

try:
    if sys.argv[1] == "-m":
        sys.argv, sys.path[0] = sys.argv[2:], os.getcwd()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = sys.argv[1:], os.path.dirname(os.path.abspath(sys.argv[1]))
        runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
finally:
    ElementTree.ElementTree(suite).write(RAW_REPORT, encoding="utf-8")
