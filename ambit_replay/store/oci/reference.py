"""The name of a repository in a registry, and how it is told from the name of a folder."""

import os
import re
from dataclasses import dataclass

from ambit_replay.errors import InputError

_SCHEME = re.compile(r"(oci|docker|oras|https?)://")
_HOST = r"(?P<registry>(\[::1\]|[A-Za-z0-9][\w.-]*)(:\d{1,5})?)"
_PART = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"{_HOST}/(?P<name>{_PART}(/{_PART})*)(:(?P<tag>\w[\w.-]{{0,127}}))?(@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    """The address of a repository in a registry, with a tag or digest."""

    registry: str
    name: str
    tag: str | None = None
    digest: str | None = None
    # "http" or "https", if the user said which.
    scheme: str | None = None

    @classmethod
    def parse(cls, place: str | os.PathLike[str]) -> "Reference | None":
        """Parse an address, or return None for a folder. There is no default registry."""
        if not isinstance(place, str):
            return None
        prefix = _SCHEME.match(place)
        text = place[prefix.end() :] if prefix else place
        first, slash, _ = text.partition("/")
        is_host = first == "localhost" or ("." in first.strip(".") and first[0] != ".") or ":" in first
        if text == place and not (slash and is_host and not os.path.isdir(first)):
            return None
        found = _REFERENCE.fullmatch(text)
        if found is None:
            # It is not shown, since it may hold a password.
            raise InputError(
                "That is not the name of a repository in a registry.",
                "Write REGISTRY/NAME[:TAG] in lower case, or a folder as ./NAME.",
            )
        scheme = prefix[1] if prefix and prefix[1].startswith("http") else None
        return cls(found["registry"], found["name"], found["tag"], found["digest"], scheme)

    @property
    def version(self) -> str:
        return self.digest or self.tag or "latest"

    def at(self, version: str) -> str:
        prefix = f"{self.scheme}://" if self.scheme else ""
        return f"{prefix}{self.registry}/{self.name}{'@' if ':' in version else ':'}{version}"

    def __str__(self) -> str:
        return self.at(self.version)
