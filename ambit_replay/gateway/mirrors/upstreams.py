"""Finds each mirror's upstream in the operator's own settings. A case or a candidate never chooses one."""

import configparser
import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from ambit_replay.environments.conda.solve import MIRROR_VARIABLE as CONDA_VARIABLE
from ambit_replay.environments.pip.index import MIRROR_VARIABLE as PYPI_VARIABLE
from ambit_replay.errors import InputError, MachineError
from ambit_replay.gateway.mirrors.apt_sources import AptSystem, is_official
from ambit_replay.store.config_files import read_text, read_toml

_PYPI_VARIABLES = (PYPI_VARIABLE, "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
SNAPSHOT_VARIABLES = {"debian": "AMBIT_REPLAY_DEBIAN_SNAPSHOT", "ubuntu": "AMBIT_REPLAY_UBUNTU_SNAPSHOT"}
_APT_VARIABLES = {"debian": "AMBIT_REPLAY_DEBIAN_MIRROR", "ubuntu": "AMBIT_REPLAY_UBUNTU_MIRROR"}
_APT_KEYS = {
    "list": "Dir::Etc::sourcelist/f",
    "parts": "Dir::Etc::sourceparts/d",
    "http": "Acquire::http::Proxy",
    "https": "Acquire::https::Proxy",
}


@dataclass(frozen=True)
class Upstream:
    """Where a mirror's files come from. `address` has no final slash, and may hold a login."""

    mirror: str
    address: str = field(repr=False)
    proxy: str | None = field(default=None, repr=False)
    is_snapshot: bool = False

    def __post_init__(self) -> None:
        with contextlib.suppress(ValueError):
            address = urlsplit(self.address)
            if address.scheme in ("http", "https") and address.hostname and address.port != 0:
                return
        raise MachineError(
            f"This machine's settings give the {self.mirror} mirror an upstream that is not a web address.",
            "Give one that starts with https:// or http://.",
        )


class Upstreams:
    """The operator's settings, each read when it is first needed."""

    @functools.cached_property
    def pypi(self) -> Upstream:
        import pypi_simple

        named = next(filter(None, _pypi_settings()), pypi_simple.PYPI_SIMPLE_ENDPOINT)
        return Upstream("pypi", re.sub(r"^[\w-]+=", "", named).rstrip("/"))

    @functools.cached_property
    def conda(self) -> Upstream:
        named = os.environ.get(CONDA_VARIABLE)
        if not named and (alias := next(filter(None, _conda_aliases()), None)):
            named = f"{alias.rstrip('/')}/conda-forge"
        if not named:
            from rattler import Channel

            named = Channel("conda-forge").base_url
        return Upstream("conda-forge", named.rstrip("/"))

    def apt(self, archive: str, image: AptSystem, cutoff: datetime) -> Upstream:
        """Find the upstream of `debian`, `debian-security` or `ubuntu`."""
        distribution, (own, settings) = image.distribution, self._apt_settings
        variable = _APT_VARIABLES[distribution]
        snapshot = os.environ.get(SNAPSHOT_VARIABLES[distribution])
        if named := snapshot or os.environ.get(variable):
            address = named.rstrip("/") + ("" if "{archive}" in named else archive.removeprefix(distribution))
            address = address.replace("{archive}", archive).replace("{time}", f"{cutoff:%Y%m%dT%H%M%SZ}")
        else:
            # A stranger's image may name any host, so only the distribution's own are taken from it.
            official = [each for each in image.addresses_of(archive) if is_official(urlsplit(each).hostname)]
            if not (addresses := own.addresses_of(archive) or official):
                raise MachineError(
                    f"This machine has no apt source for the {archive} archive.",
                    f"Set {variable} to the address of a mirror.",
                )
            address = addresses[0]
        proxy = settings.get(address.partition(":")[0]) or settings.get("http", "")
        return Upstream("debian", address, proxy if "://" in proxy else None, bool(snapshot))

    def hosts(self, image: AptSystem, cutoff: datetime) -> dict[str, str]:
        """Map the host of each upstream to the name of its mirror."""
        archives = {image.distribution, image.archive_of("pool/updates/")}
        finders: list[Callable[[], Upstream]] = [
            functools.partial(self.apt, archive, image, cutoff) for archive in archives
        ]
        hosts = {}
        finders += [lambda: self.conda, lambda: self.pypi]
        for find in finders:
            with contextlib.suppress(MachineError):
                upstream = find()
                hosts[urlsplit(upstream.address).hostname or ""] = upstream.mirror
        return hosts

    @functools.cached_property
    def _apt_settings(self) -> tuple[AptSystem, dict[str, str]]:
        if not (program := shutil.which("apt-config")):
            return AptSystem.read("", ()), {}
        command = [program, "shell", *(word for pair in _APT_KEYS.items() for word in pair)]
        said = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        settings = dict(word.split("=", 1) for word in shlex.split(said))
        paths = [Path(settings["list"])] if "list" in settings else []
        paths += sorted(Path(settings["parts"]).glob("*")) if "parts" in settings else []
        files = [(path.name, _text_of(path)) for path in paths]
        return AptSystem.read(_text_of(Path("/etc/os-release")), files), settings


def _text_of(path: Path) -> str:
    try:
        return read_text(path) if path.is_file() else ""
    except InputError as error:
        raise MachineError(error.message, error.remedy) from None


def _settings_files(variable: str, *places: str) -> list[Path]:
    """List a tool's files, the one that counts most first. `@` stands for the user's settings folder."""
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    names = filter(None, (os.environ.get(variable), *(place.replace("@", folder) for place in places)))
    paths = [Path(os.path.expanduser(name)) for name in names]
    return [] if os.environ.get(variable) == os.devnull else [path for path in paths if path.is_file()]


def _pypi_settings() -> Iterator[str | None]:
    yield from map(os.environ.get, _PYPI_VARIABLES)
    pip_files = ("@/pip/pip.conf", "~/Library/Application Support/pip/pip.conf", "~/.pip/pip.conf")
    path = Path()
    try:
        for path in _settings_files("PIP_CONFIG_FILE", *pip_files, "/etc/pip.conf", "/etc/xdg/pip/pip.conf"):
            parser = configparser.RawConfigParser()
            parser.read_string(_text_of(path))
            for section in ("install", "global"):
                yield from (parser.get(section, key, fallback=None) for key in ("index-url", "index_url"))
        for path in _settings_files("UV_CONFIG_FILE", "@/uv/uv.toml", "/etc/uv/uv.toml"):
            settings = read_toml(path)
            yield from (each.get("url") for each in settings.get("index", ()) if each.get("default"))
            yield settings.get("index-url") or settings.get("pip", {}).get("index-url")
    # The parsers' own messages quote the line, which may hold a password.
    except (configparser.Error, InputError, AttributeError, TypeError):
        raise MachineError(
            f"This machine's {path.name} cannot be read.", f"Correct it, or set {PYPI_VARIABLE}."
        ) from None


def _conda_aliases() -> Iterator[str | None]:
    yield from map(os.environ.get, ("CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"))
    for path in _settings_files(
        "CONDARC", "~/.mambarc", "~/.condarc", "@/conda/.condarc", "/etc/conda/.condarc"
    ):
        # The first is the channel's entry in `custom_channels`.
        for key in (r"[ \t]+conda-forge", "channel_alias"):
            yield from re.findall(rf"""^{key}:[ \t]*["']?(http[^\s"']+)""", _text_of(path), re.MULTILINE)
