"""Finds what a task fetches from the open internet, which no sandbox reaches.

Package managers are left out, unless they are given an address that is not a package index.
"""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from ambit_replay.authoring.importers.harbor.installs import without_uv_installer
from ambit_replay.authoring.importers.harbor.task import HarborTask
from ambit_replay.errors import InputError

_MAX_LINE = 4096
_MAX_ADDRESS = 200
_MAX_NAMED = 3
_URL = r"""(?:https?|ftp|git|ssh)://[^\s"'`<>|;),\\]+"""
_ADDRESS = re.compile(rf"""{_URL}|\bgit@[\w.-]+:[\w./-]+""")
_ASSIGNMENT = re.compile(rf"""(?:export\s+|local\s+|readonly\s+)?(\w+)\s*=\s*f?["']?({_ADDRESS.pattern})""")
_VARIABLE = re.compile(r"\$?\{(\w+)\}|\$(\w+)|(?<=\()(\w+)(?=\s*[,)+])")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_TEXT = re.compile(r"""\b(?:echo|printf|print\()\s*(?:-\w+\s+)?f?(?:"(?:(?!\$\()[^"])*"|'[^']*')""")
# Where a command may start: in a shell's line, or in the argument of a Python call that runs one.
_COMMAND = re.compile(
    r"""(?:^|[;&|({!]|\b(?:if|then|else|do|until|while)\s|-c\s+["']|\b(?:run|system|call|check_\w+|Popen)\(f?["'])"""
    r"\s*(?:(?:sudo|env|time|exec|timeout\s+\S+|\w+=\S*|python[\d.]*\s+-m|uv)\s+)*"
    r"(curl|wget|aria2c|yt-dlp|youtube-dl|gdown|svn|pip3?\s+(?:install|download)"
    r"|git\s+(?:-[Cc]\s+\S+\s+)*(?:clone|fetch|pull|ls-remote|submodule))(?=(\s(?:[^;&|]|&(?=\w))*)(\|\|)?)"
)
_WORD_LIST = re.compile(r"""\[\s*["'](?:curl|wget|git)["'],[^\]]{1,1000}\]""")
# Options whose value is sent and not fetched.
_SENT = re.compile(r"""\s(?:-[deHF]|--(?:data\S*|json|referer|header|form))[\s=]+(?:"[^"]*"|'[^']*'|\S+)""")
_CALL = re.compile(
    r"\b(?:(?:requests|httpx|session)\.(?:get|head|post|put)|urlopen|urlretrieve|Request|read_csv|download\.file)"
    rf"""\(f?["']?({_URL})"""
)
_HUB_CALL = re.compile(
    r"\b(?:from_pretrained|load_dataset|hf_hub_download|snapshot_download)"
    r"""\((?:\w+=)?["']([\w-][\w.-]*/[\w.-]+)["']"""
)
_ORDER = re.compile(
    rf"(?:^|[.:] )[^\w\n]{{0,9}}(?:Please )?(?:Download|Clone) [^\n]{{0,200}}?({_URL})", re.I | re.M
)
_LOCAL_ENDINGS = (".local", ".localhost", ".internal")


def require_no_internet(task: HarborTask) -> None:
    """Raise `InputError`, naming the addresses, if a task's solution, tests or instruction need any."""
    wanted = dict(_wanted_by(task)) if task.allows_network else {}
    if not wanted:
        return
    named = [f"{file} wants {address[:_MAX_ADDRESS]}" for address, file in wanted.items()]
    more = f", and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    raise InputError(
        f"It needs the open internet, which a sandbox cannot reach: {', '.join(named[:_MAX_NAMED])}{more}.",
        'Fetch that in its Dockerfile. If it works offline, set `environment.network_mode = "no-network"`.',
    )


def addresses_in(script: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield each public address that a shell or Python script fetches."""
    known = dict(variables)
    for line in _lines(script):
        line = _VARIABLE.sub(lambda found: known.get(found[1] or found[2] or found[3], found[0]), line)
        if assigned := _ASSIGNMENT.match(line):
            known[assigned[1]] = assigned[2][:_MAX_ADDRESS]
        yield from filter(_is_public, _fetched(line[:_MAX_LINE]))


def _wanted_by(task: HarborTask) -> Iterator[tuple[str, str]]:
    """Yield each address, and the file that wants it."""
    settings = task.settings
    built = "".join(task.scripts("environment").values())
    for address in filter(_is_public, _ORDER.findall(task.instruction)):
        yield address.rstrip("."), "instruction.md"
    for part, own in (("solution", settings.solution.env), ("tests", settings.verifier.env)):
        for file, script in task.scripts(part).items():
            if file == "tests/Dockerfile":
                continue
            if part == "tests":
                script = without_uv_installer(script)
            yield from ((each, file) for each in addresses_in(script, {**settings.environment.env, **own}))
            for name in _HUB_CALL.findall("\n".join(_lines(script))):
                # A model that the image's build names is in its cache already.
                if name not in built:
                    yield f"{name} from the Hugging Face Hub", file


def _lines(script: str) -> Iterator[str]:
    """Yield a script's statements, each on one line, without comments or printed text."""
    lines = (_COMMENT.sub("", line[:_MAX_LINE]).strip() for line in script.splitlines())
    text = "\n".join(lines).replace("\\\n", " ")
    text = _WORD_LIST.sub(lambda found: ";" + re.sub(r"""[\[\],\s]+|f?["']""", " ", found[0]), text)
    for line in text.replace("(\n", "(").splitlines():
        yield _TEXT.sub("", line[:_MAX_LINE])


def _fetched(line: str) -> Iterator[str]:
    yield from _CALL.findall(line)
    for command in _COMMAND.finditer(line):
        program, arguments = command[1], command[2]
        is_optional = command[3] and re.match(r"\s*(true\b|:)", line[command.end(3) :])
        if not (is_optional or "--resolve" in arguments):
            for address in _ADDRESS.findall(_SENT.sub("", arguments)):
                if not (program.startswith("pip") and address.rstrip("/").endswith("/simple")):
                    yield address


def _is_public(address: str) -> bool:
    try:
        host = urlsplit(address if "://" in address else f"ssh://{address.replace(':', '/')}").hostname or ""
    except ValueError:
        return False
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        # A name with no dot is one of the task's own services.
        return bool(re.fullmatch(r"[\w-]+(\.[\w-]+)+", host)) and not host.endswith(_LOCAL_ENDINGS)
