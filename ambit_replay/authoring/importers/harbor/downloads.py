"""What a test script would download as it runs, moved to before the case is sealed."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

from ambit_replay.authoring.importers.peers import quoted

# Like a virtual environment's `bin`, this has only Python and the scripts of the tests' packages.
RUNNER_PROGRAMS = "/opt/imported/bin"
RUNNER_PATH = f'PATH="{RUNNER_PROGRAMS}:$PATH"'
_LOGICAL_LINE = re.compile(r"(?:\\\n|[^\n])+")
_NEEDS_NETWORK = re.compile(
    r"\b(?:curl|wget|uvx|npx)\s(?!.*(?:localhost|127\.0\.0\.1))|\bgit\s+(?:clone|fetch|pull)\b|\buv\s+(?:sync|add|run)\b"
    r"|\b(?:apt|apt-get|apk|dnf|yum|pip3?|npm|pnpm|yarn|conda|gem|cargo|go)\s+(?:-\S+\s+)*(?:install|add|ci|get)\b"
)
_UV_INSTALLER = re.compile(
    r"(?:curl|wget)\s[^|]*/uv/[^|]*install\.sh\S*\s*\|\s*(?:env \S+ )?(?:ba)?sh\b[^|;]*"
)
_UV_SETUP = re.compile(r"(?:source|\.)\s+\S*/\.(?:local/bin|cargo)/env\"?|uv\s+(?:init|venv)\b.*")
_ACTIVATE = re.compile(r"(?:source|\.)\s+\S*/bin/activate\"?")
_APT = re.compile(r"(?:DEBIAN_FRONTEND=\S+\s+)?apt(?:-get)?\s+(?:-\S+\s+)*(update|install|clean)\b(.*)")
_APT_TIDYING = re.compile(r"rm -rf /var/lib/apt/lists/?\*?")
_PIP = re.compile(r"(?:(uv)\s+(?:pip\s+install|add)|(?:python[\d.]*\s+-m\s+)?pip3?\s+install)\s(.*)")
_UV_RUN = re.compile(
    r"(?<![\w/.-])(?:uvx|uv\s+tool\s+run|uv\s+run)((?:\s+-[\w-]+(?:[=\s]\s*\S+)?)*)\s+([\w.-]+)"
    r"(?:(?:==|@)(\d[\w.]*))?"
)
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*(?:\[[\w,.-]+\])?(?:[=<>!~]=?[\w.*+!-]+,?)*")
_HARMLESS_FLAGS = re.compile(
    r"-[qUy]+|--(?:quiet|system|upgrade|yes|no-cache(?:-dir)?|break-system-packages|no-install-recommends)"
)
_SILENCING = re.compile(r"\s+(?:[12&]?>\s*/dev/null|2>&1)")


@dataclass
class ScriptDownloads:
    """The packages that a test script installs.

    `isolated` go in a Python of their own, as under uv; `pip` and `apt` go in the task's image.
    """

    # Gives a requirements file by its path in the verifier, or None.
    read_file: Callable[[str], str | None]
    python: str | None = None
    isolated: list[str] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)
    apt: list[str] = field(default_factory=list)
    _made_venv: bool = False

    def without_downloads(self, script: str) -> str:
        """The script, less each download that is understood."""
        return _LOGICAL_LINE.sub(lambda found: self._rewritten(found[0]), script)

    def take(self, line: str, *, isolated: bool = False) -> bool:
        """Note what a line installs, if that is all that it does."""
        before = (list(self.isolated), list(self.pip), list(self.apt))
        commands = _SILENCING.sub("", line.replace("\\\n", " ")).split("&&")
        if all(self._take_command(command.strip(), isolated) for command in commands):
            return True
        self.isolated, self.pip, self.apt = before
        return False

    def _rewritten(self, line: str) -> str:
        if line.lstrip().startswith("#"):
            return line
        flat = line.replace("\\\n", " ")
        if self.take(flat):
            # A comment alone could leave an `if` with no body.
            does = f"export {RUNNER_PATH}" if _ACTIVATE.search(flat) else ":"
            return f"{line[: len(line) - len(line.lstrip())]}{does}  # done before sealing: {flat.strip()}"
        rewritten = _UV_RUN.sub(self._without_uv, flat)
        return line if rewritten == flat else rewritten

    def _take_command(self, command: str, isolated: bool) -> bool:
        if _UV_INSTALLER.fullmatch(command) or _UV_SETUP.fullmatch(command):
            self._made_venv |= command.startswith("uv")
            if version := re.search(r"(?:-p|--python)[=\s]+(3\.\d+)", command):
                self.python = version[1]
            return True
        if found := _APT.fullmatch(command):
            names = [word for word in found[2].split() if not _HARMLESS_FLAGS.fullmatch(word)]
            self.apt += names
            return all(re.fullmatch(r"\w[\w.+:=~-]*", name) for name in names)
        if found := _PIP.fullmatch(command):
            wanted = self._requirements(found[2])
            own_python = isolated or (found[1] and "--system" not in found[2])
            (self.isolated if own_python else self.pip).extend(wanted or ())
            return wanted is not None
        return bool(_APT_TIDYING.fullmatch(command) or (self._made_venv and _ACTIVATE.fullmatch(command)))

    def _requirements(self, arguments: str) -> list[str] | None:
        try:
            words = iter(shlex.split(arguments, comments=True))
        except ValueError:
            return None
        wanted: list[str] = []
        for word in words:
            if word in ("-r", "--requirement"):
                if (text := self.read_file(next(words, ""))) is None:
                    return None
                wanted += filter(
                    None, ("".join(line.partition("#")[0].split()) for line in text.splitlines())
                )
            elif not _HARMLESS_FLAGS.fullmatch(word):
                wanted.append(word)
        return wanted if all(map(_REQUIREMENT.fullmatch, wanted)) else None

    def _without_uv(self, found: re.Match[str]) -> str:
        words = [word.strip("'\"") for word in re.sub(r"(\s--[\w-]+)=", r"\1 ", found[1]).split()]
        options, program = list(zip(words[::2], words[1::2], strict=False)), found[2]
        known = ("-w", "--with", "--from", "-p", "--python")
        if len(words) % 2 or not all(name in known and _REQUIREMENT.fullmatch(v) for name, v in options):
            return found[0]
        wanted = [value for name, value in options if name in known[:3]]
        if found[0].split()[:2] != ["uv", "run"]:
            tool = f"{program}=={found[3]}" if found[3] else program
            wanted += [] if "--from" in words or program == "python" else [tool]
        elif not (wanted or self.isolated):
            # The project's own environment, which the image has or lacks.
            return found[0]
        self.python = next((value for name, value in options if name in known[3:]), self.python)
        self.isolated += wanted
        return f"env {RUNNER_PATH} {program}"


def lines_that_download(script: str) -> list[str]:
    """List the lines of a script that seem to need the network."""
    lines = (line.replace("\\\n", " ") for line in _LOGICAL_LINE.findall(script))
    return [quoted(line) for line in lines if _NEEDS_NETWORK.search(re.sub(r"(^|\s)#.*", "", line))]
