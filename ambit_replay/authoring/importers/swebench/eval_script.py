"""Reads a row's `eval_script`: its test command, its variables, and the steps that do not carry over."""

import re
from collections.abc import Iterator

from ambit_replay.authoring.importers.peers import quoted
from ambit_replay.authoring.importers.swebench.rows import Instance
from ambit_replay.sandbox.base import FIXED_VARIABLES

_TEST_LINES = re.compile(r">>>>> Start Test Output.*?\n(.*?)\n[^\n]*>>>>> End Test Output", re.S)
_HERE_DOCUMENT = re.compile(r"<<-?\s*'?(\w+)'?\n.*?\n\1$", re.S | re.M)
_EXPORT = re.compile(r"""export ([A-Za-z_]\w*)=(["']?)([^$`"']*)\2""", re.ASCII)
# What the case does in its own way: choosing the environment, and laying the tests over the answer.
_DONE_OTHERWISE = re.compile(r"#|set |cd /testbed|source \S*/activate|conda activate |git |.*locale-gen|$")
# A locale has to be generated, by root, unless it is built into the C library.
_BUILT_IN_LOCALE = FIXED_VARIABLES["LANG"]


def test_line(instance: Instance) -> str:
    """Return the command that runs the tests, or nothing if the row does not give one."""
    found = _TEST_LINES.search(instance.eval_script.replace("\r\n", "\n"))
    return found[1].strip() if found else ""


def usable_value(name: str, value: str) -> str:
    """Return a variable's value, with a locale that every sandbox has in place of any other."""
    is_locale = name == "LANG" or name.startswith("LC_")
    return _BUILT_IN_LOCALE if is_locale and value not in ("", "C", "POSIX") else value


def exported_variables(instance: Instance) -> dict[str, str]:
    """Return the variables that the script exports before its tests."""
    found = filter(None, map(_EXPORT.fullmatch, _setup_lines(instance)))
    return {each[1]: usable_value(each[1], each[3]) for each in found if each[1] not in FIXED_VARIABLES}


def lost_setup(instance: Instance) -> Iterator[str]:
    """Describe each step before the tests that does not carry over."""
    locales = set()
    for line in _setup_lines(instance):
        found = _EXPORT.fullmatch(line)
        if found and usable_value(found[1], found[3]) != found[3]:
            locales.add(found[3])
        elif not (_DONE_OTHERWISE.match(line) or (found and found[1] not in FIXED_VARIABLES)):
            yield f"{quoted(line)} in `eval_script` is not run."
    for locale in sorted(locales):
        yield f"The locale {quoted(locale)} is replaced by {_BUILT_IN_LOCALE}."


def _setup_lines(instance: Instance) -> list[str]:
    script = _HERE_DOCUMENT.sub("", instance.eval_script.replace("\r\n", "\n"))
    before = re.split(r"^.*>>>>> Start Test Output", script, maxsplit=1, flags=re.M)[0]
    return [line.strip() for line in before.splitlines()]
