"""Finds the statement at which a test fails before the fix, and notes that statement's values after it."""

import collections
import inspect
import re

from .recorder import Recorder
from .values import is_plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Starts each name in a check's texts that stands for a value.
NAME_MARK = "__value_of_"
_NAME = re.compile(NAME_MARK + r"(self\.)?(\w+)")


class CheckWatcher:
    """Follows the lines of the tests. A place is a file, a line, and how often the test has reached it."""

    def __init__(self, recorder: Recorder, checks: "dict[str, Any]") -> None:
        self.failures: dict[str, list[Any]] = {}
        self._recorder, self._checks = recorder, checks
        self._errors: dict[str, Any] = {}
        self._visits: collections.Counter[Any] = collections.Counter()

    def on_event(self, frame: "Any", event: str, argument: "Any") -> "Any":
        test, line = self._recorder.test, (frame.f_code.co_filename, frame.f_lineno)
        self._visits[test, line] += event == "line"
        place = [*line, self._visits[test, line]]
        if event == "exception":
            # The innermost frame sees an error first. A test may catch any error but a failed check.
            earlier = self._errors.get(test)
            if argument[1] is not earlier and not isinstance(earlier, AssertionError):
                self._errors[test], self.failures[test] = argument[1], place
        elif event == "line" and test in self._checks and self._checks[test]["place"] == place:
            self._note(self._checks[test], frame)
        return self.on_event

    def _note(self, check: "dict[str, Any]", frame: "Any") -> None:
        values = {**frame.f_globals, **frame.f_locals}
        used = []

        def filled(text: str, linked: bool) -> str:
            def shown(found: "Any") -> str:
                own, name = found.groups()
                value = (
                    inspect.getattr_static(values.get("self"), name, found)
                    if own
                    else values.get(name, found)
                )
                if value is found:
                    return str(name)
                used.append(value)
                return self._recorder.values.show(value, linked=linked)

            return _NAME.sub(shown, text)

        code = filled(check["code"], linked=True)
        # A check of bare values, such as 5 against 5, tells nothing that the failure's message does not.
        if "\0" in code or not all(map(is_plain, used)):
            step = self._recorder.new_step()
            step.text, step.is_check = code, True
            step.facts[""] = filled(check["expectation"], linked=False)
