"""Reads which distribution a system is, and where its apt sources say that distribution's archives are."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from ambit_replay.store.trees.entries import Kind, entry_below, path_below, walk

Distribution = Literal["debian", "ubuntu"]
MAX_FILE_BYTES = 2**20
_ALIASES = ("oldoldstable", "oldstable", "stable", "testing", "unstable", "sid")
_ONE_LINE = re.compile(r"^[ \t]*deb(?:-src)?[ \t]+(?:\[(.*?)\][ \t]*)?(\S+)[ \t]+(\S+)(.*)", re.MULTILINE)
_OWN_KEY = re.compile(r"(debian|ubuntu)-archive-")
_OWN_HOST = re.compile(r"([\w-]+\.)+(debian\.org|ubuntu\.com)")


@dataclass(frozen=True)
class Source:
    """One address and suite in an apt source. The address has no final slash."""

    address: str
    suite: str
    components: tuple[str, ...]
    signed_by: str


@dataclass(frozen=True)
class AptSystem:
    """A system's distribution, and those of its sources that are the distribution's own archives."""

    distribution: Distribution
    codename: str
    sources: tuple[Source, ...]

    @classmethod
    def read(cls, os_release: str, files: Iterable[tuple[str, str]]) -> "AptSystem":
        """Read `/etc/os-release`, and the source files by name and text."""
        facts = dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", os_release, re.MULTILINE))
        is_ubuntu = "ubuntu" in f"{facts.get('ID')} {facts.get('ID_LIKE')}".split()
        codename = facts.get("UBUNTU_CODENAME") or facts.get("VERSION_CODENAME", "")
        sources = (source for name, text in files for source in _sources_in(name, text))
        own = tuple(source for source in sources if _is_own_archive(source, codename))
        return cls("ubuntu" if is_ubuntu else "debian", codename, own)

    @classmethod
    def of_root(cls, root: Path) -> "AptSystem":
        """Read a sandbox's root, following no link."""
        paths = [b"etc/apt/sources.list"]
        parts = entry_below(root, b"etc/apt/sources.list.d")
        if parts and parts.kind is Kind.FOLDER:
            paths += [b"%s/%s" % (parts.path, each.path) for each in walk(path_below(root, parts.path))]
        return cls.read(
            _text_below(root, b"etc/os-release") or _text_below(root, b"usr/lib/os-release"),
            [(path.decode(errors="replace"), _text_below(root, path)) for path in paths],
        )

    def archive_of(self, path: str) -> str:
        """Name the archive that holds a path below `dists/` or `pool/`."""
        is_security = re.match(r"pool/updates/|dists/[^/]+(-security|/updates)(/|$)", path)
        return "debian-security" if is_security and self.distribution == "debian" else self.distribution

    def addresses_of(self, archive: str) -> list[str]:
        return [each.address for each in self.sources if self.archive_of(f"dists/{each.suite}") == archive]

    def is_archive(self, host: str, folder: str) -> bool:
        """Say whether an address that apt asked for stands for one of the distribution's archives."""
        named = (urlsplit(each.address) for each in self.sources)
        return (
            is_official(host)
            or folder in (f"/{self.distribution}", f"/{self.distribution}-security")
            or any((each.hostname, each.path) == (host, folder) for each in named)
        )


def is_official(host: str | None) -> bool:
    """Say whether a host belongs to Debian or to Ubuntu."""
    return bool(_OWN_HOST.fullmatch(host or ""))


def _text_below(root: Path, path: bytes) -> str:
    entry = entry_below(root, path)
    if entry is None or not entry.kind.has_content or entry.size > MAX_FILE_BYTES:
        return ""
    return b"".join(entry.chunks).decode(errors="replace")


def _sources_in(name: str, text: str) -> Iterator[Source]:
    text = re.sub(r"#.*\n?" if name.endswith(".sources") else r"#.*", "", text)
    if name.endswith(".list"):
        for options, address, suite, components in _ONE_LINE.findall(text):
            key = re.search(r"signed-by=(\S+)", options)
            yield Source(address.rstrip("/"), suite, tuple(components.split()), key[1] if key else "")
    elif name.endswith(".sources"):
        for stanza in re.split(r"\n\s*\n", text):
            pairs = re.findall(r"^([\w-]+):(.*(?:\n[ \t].*)*)", stanza, re.MULTILINE)
            fields = {key.lower(): value.split() for key, value in pairs}
            components, signed_by = tuple(fields.get("components", ())), " ".join(fields.get("signed-by", ()))
            for address in fields.get("uris", ()) if fields.get("enabled") != ["no"] else ():
                for suite in fields.get("suites", ()):
                    yield Source(address.rstrip("/"), suite, components, signed_by)


def _is_own_archive(source: Source, codename: str) -> bool:
    """Tell the distribution's archive, at any address, from a third party's repository."""
    try:
        address = urlsplit(source.address)
        is_web = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        return False
    return bool(
        is_web
        and "launchpad" not in address.netloc
        and "main" in source.components
        and (not codename or re.split("[-/]", source.suite)[0] in (codename, *_ALIASES))
        and (not source.signed_by or _OWN_KEY.search(source.signed_by))
    )
