"""What a task's scripts install, and which of that the package mirrors serve."""

import re
from collections.abc import Iterable

from ambit_replay.authoring.importers.peers import quoted
from ambit_replay.formats.case import Mirror

_OPTIONS = r"\s+(?:-\S+\s+)*"
_MIRRORED: dict[Mirror, re.Pattern[str]] = {
    "conda-forge": re.compile(r"(?:conda|mamba)", re.I),
    "debian": re.compile(rf"\bapt(?:-get)?{_OPTIONS}(?:install|update|source)\b"),
    "pypi": re.compile(rf"\bpip[\d.]*{_OPTIONS}(?:install|download)\b|\buvx?\s"),
}
_UNMIRRORED = re.compile(
    rf"\b(?:apk|dnf|yum|npm|pnpm|yarn|gem|cargo|go|opam|cpanm?){_OPTIONS}(?:install|add|ci|get|fetch)\b"
    r"|\bnpx\s|\binstall\.packages\(|\buv\s+python\s+install\b"
)
_INSTALL = re.compile(
    r"(?:\w+=\S*\s+)*(?:apt(?:-get)?|(?:uv\s+|python[\d.]*\s+-m\s+)?pip[\d.]*"
    r"|rm -rf /var/lib/apt/lists)\b[^;|]*"
)
_USES_UV = re.compile(r"(?<![\w.-])uvx?\s")
_UV_PYTHON = re.compile(r"\buvx?\s.*?\s?(?:-p|--python)[=\s]+[\"']?(?:python)?(3\.\d+)")
_UV_INSTALLER = re.compile(
    r"(?:curl|wget) [^|;&\n]*/uv/[^|;&\n]*install\.sh[^|;&\n]*\|\s*(?:env\s+)?(?:\w+=\S*\s+)*(?:ba)?sh\b"
    r"(?:[ \t]+-[\w-]*)*"
)
_INSTALLS_CURL = re.compile(
    r"^apt(?:-get)? update(?: -\w+)*(?: && |\n)apt(?:-get)? install(?: -\S+)* curl$", re.M
)
_USES_CURL_OR_APT = re.compile(r"\b(?:curl|apt)\b")
# The installer's own files, which on the machine are the candidate's to forge.
_UV_FOLDER = r"""["']?(?:\$HOME|\$\{HOME\}|~|/root)["']?/\.(?:local|cargo)/bin/"""
_UV_ENV_FILE = re.compile(rf"""(?<![^\s;&|(])(?:source|\.)[ \t]+{_UV_FOLDER}env\b["']?""")
_UV_BY_PATH = re.compile(rf"""{_UV_FOLDER}(uvx?)\b["']?""")


def without_uv_installer(script: str, others: Iterable[str] = ()) -> str:
    """Return a test script that uses the oracle's own uv, and does not fetch one from its maker's site.

    An install of curl goes too if nothing else in this or the tests' `others` uses curl or apt. It would only
    run the candidate's apt among the tests, and take seconds of every verdict.
    """
    script, count = _UV_INSTALLER.subn("true", script)
    if not count:
        return script
    script = _UV_BY_PATH.sub(r"\1", _UV_ENV_FILE.sub("true", script))
    shorter = _INSTALLS_CURL.sub("true", script)
    lines = (line for text in (shorter, *others) for line in _commands(text))
    return script if any(map(_USES_CURL_OR_APT.search, lines)) else shorter


def mirrors_used_by(scripts: Iterable[str]) -> set[Mirror]:
    """Name the mirrors that some scripts install from."""
    lines = [line for script in scripts for line in _commands(script)]
    return {mirror for mirror, pattern in _MIRRORED.items() if any(map(pattern.search, lines))}


def packages_for_uv(scripts: Iterable[str]) -> list[str]:
    """List what an oracle must bring for scripts that run uv: uv, and the Python that it would download."""
    lines = [line for script in scripts for line in _commands(script) if _USES_UV.search(line)]
    versions = [f"python={found[1]}" for found in map(_UV_PYTHON.search, lines) if found]
    return ["uv", *versions[:1]] if lines else []


def only_installs(command: str) -> bool:
    """Say whether a command does nothing but install with apt, pip or uv."""
    return all(_INSTALL.fullmatch(part.strip()) for part in command.split("&&"))


def unmirrored_installs(script: str) -> list[str]:
    """List the lines of a script that install from a registry that has no mirror."""
    return [quoted(line) for line in _commands(script) if _UNMIRRORED.search(line)]


def _commands(script: str) -> list[str]:
    return [re.sub(r"(^|\s)#.*", "", line)[:4096] for line in script.replace("\\\n", " ").splitlines()]
