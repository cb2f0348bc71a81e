"""A project's own settings for pytest, less the options that have no place in an oracle."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from ambit_replay.authoring.history.projects.settings_files import lines, read_ini, read_pyproject, table
from ambit_replay.authoring.history.snapshot import Snapshot

# Coverage, linters, reports and workers need plug-ins that decide nothing. A doctest is in a file that
# the candidate edits. Stopping at the first failure would leave the other tests unreported.
_DROPPED_WITH_A_VALUE = re.compile(
    r"-n|--(numprocesses|dist|maxprocesses|maxfail|html|junit-?xml|cov|cov-(report|config|fail-under|context)"
    r"|doctest-(glob|report)|durations)"
)
_DROPPED = re.compile(
    r"-x|-n\w+|--(exitfirst|ff|lf|failed-first|last-failed|new-first|instafail|self-contained-html"
    r"|(no-)?cov.*|doctest.*|black|flake8|isort|mypy.*|pep8|pylint|ruff.*|random.*)"
)


@dataclass(frozen=True)
class PytestSettings:
    file: str = ""
    values: dict[str, Any] = field(default_factory=dict)

    def words(self, key: str) -> list[str]:
        value = self.values.get(key, "")
        try:
            return [str(each) for each in value] if isinstance(value, list) else shlex.split(str(value))
        except ValueError:
            return []

    def kept_options(self) -> list[str]:
        kept: list[str] = []
        value_may_follow = False
        for word in self.words("addopts"):
            option, equals, _ = word.partition("=")
            is_value = value_may_follow and not word.startswith("-")
            takes_value = bool(_DROPPED_WITH_A_VALUE.fullmatch(option))
            value_may_follow = takes_value and not equals
            if not (is_value or takes_value or _DROPPED.fullmatch(option)):
                kept.append(word)
        return kept

    def modules(self) -> set[str]:
        """Those that pytest imports because a warning filter names them."""
        filters = lines(self.values.get("filterwarnings"))
        return {found[1].lower() for each in filters if (found := re.match(r"[^:]*:[^:]*:(\w+)\.", each))}

    def override(self) -> list[str]:
        """Arguments that put the kept options in place of the project's."""
        return ["-o", f"addopts={shlex.join(self.kept_options())}"]

    @property
    def needs_override(self) -> bool:
        return self.kept_options() != self.words("addopts")


def read_pytest_settings(project: Snapshot) -> PytestSettings:
    """From the first file that has any, in pytest's own order."""
    tool = table(read_pyproject(project), "tool", "pytest")
    places = {
        **{name: table(read_pyproject(project, name), "pytest") for name in ("pytest.toml", ".pytest.toml")},
        **{name: table(read_ini(project, name), "pytest") for name in ("pytest.ini", ".pytest.ini")},
        "pyproject.toml": table(tool, "ini_options") or tool,
        "tox.ini": table(read_ini(project, "tox.ini"), "pytest"),
        "setup.cfg": table(read_ini(project, "setup.cfg"), "tool:pytest"),
    }
    return next((PytestSettings(name, values) for name, values in places.items() if values), PytestSettings())
