"""Points pip, uv, conda and apt in a sandbox at the mirrors.

Variables do it where they can. Files say the same for programs started by `sudo` or `env -i`, and for apt.
"""

import dataclasses
from collections.abc import Collection, Mapping
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from ambit_replay.formats.case import CaseDefinition
from ambit_replay.gateway.mirrors.apt_sources import AptSystem
from ambit_replay.sandbox.base import HOME, HOST_NAME, Job, Mount
from ambit_replay.store.trees.entries import Entry, file_entry

PORT = 14101
ADDRESS = f"http://127.0.0.1:{PORT}"
_INDEX, _ALIAS = f"{ADDRESS}/pypi/simple/", f"{ADDRESS}/conda"
# A file is served only once it is whole and checked, so a client may hear nothing for long.
_PATIENCE = "3600"
_LOOPBACK = ("localhost", "127.0.0.1", HOST_NAME)
_NOT_PROXIED = (*_LOOPBACK, "127.0.0.0/8", "::1", "0.0.0.0", ".localhost", ".local", ".test", ".internal")
_IN_ROOT = {
    "apt": b"etc/apt/apt.conf.d/zz-ambit-replay",
    "conda": b"etc/conda/condarc.d/ambit-replay.yaml",
    "pip": b"etc/xdg/pip/pip.conf",
    "uv": b"etc/xdg/uv/uv.toml",
}
_IN_HOME = {
    "apt": b".config/apt/ambit-replay.conf",
    "conda": b".conda/condarc.d/ambit-replay.yaml",
    "pip": b".pip/pip.conf",
    "uv": b".config/uv/uv.toml",
}


def with_mirrors(job: Job, case: CaseDefinition, socket: Path, image: AptSystem) -> Job:
    """Give a job the ports and variables that lead to `socket`, and outside a machine the files too."""
    mirrors = case.mirrors or ()
    variables, mounts = _variables(mirrors, job.variables), job.mounts
    if case.scope != "machine":
        home = next((mount for mount in mounts if mount.target == HOME), Mount(HOME, writable=True))
        files = [file_entry(_IN_HOME[tool], text) for tool, text in _settings(mirrors).items()]
        laid = dataclasses.replace(home, changes=lambda: chain(files, home.changes() if home.changes else ()))
        mounts = [*(mount for mount in mounts if mount is not home), laid]
        if "debian" in mirrors:
            variables["APT_CONFIG"] = f"{HOME}/{_IN_HOME['apt'].decode()}"
    ports = {**dict.fromkeys(ports_of(mirrors, image), socket), **job.ports}
    return dataclasses.replace(job, variables={**job.variables, **variables}, ports=ports, mounts=mounts)


def root_settings(mirrors: Collection[str]) -> list[Entry]:
    """Return the files for a machine's root."""
    return [file_entry(_IN_ROOT[tool], text) for tool, text in _settings(mirrors).items()]


def ports_of(mirrors: Collection[str], image: AptSystem) -> tuple[int, ...]:
    """List the mirrors' ports. apt goes straight to a source on loopback, so its port is one of them."""
    sources = (urlsplit(each.address) for each in image.sources if "debian" in mirrors)
    local = (each.port for each in sources if each.scheme == "http" and each.hostname in _LOOPBACK)
    return tuple(dict.fromkeys((PORT, *filter(None, local))))


def _variables(mirrors: Collection[str], existing: Mapping[str, str]) -> dict[str, str]:
    # Only https: plain http to a server of the job's own, under any name, must never meet a proxy.
    own = existing.get("no_proxy") or existing.get("NO_PROXY")
    variables = {"https_proxy": ADDRESS, "no_proxy": ",".join(filter(None, (*_NOT_PROXIED, own)))}
    variables |= {name.upper(): value for name, value in variables.items()}
    if "pypi" in mirrors:
        variables |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"), _INDEX)
        variables |= dict.fromkeys(("PIP_DEFAULT_TIMEOUT", "UV_HTTP_TIMEOUT"), _PATIENCE)
        variables["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    if "conda-forge" in mirrors:
        variables |= dict.fromkeys(("CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"), _ALIAS)
        variables |= {"CONDA_REMOTE_READ_TIMEOUT_SECS": _PATIENCE, "MAMBA_NO_LOW_SPEED_LIMIT": "1"}
    return variables


def _settings(mirrors: Collection[str]) -> dict[str, bytes]:
    settings = {}
    if "pypi" in mirrors:
        settings["pip"] = (
            f"[global]\nindex-url = {_INDEX}\ntimeout = {_PATIENCE}\ndisable-pip-version-check = 1\n"
        )
        settings["uv"] = f'index-url = "{_INDEX}"\n'
    if "conda-forge" in mirrors:
        settings["conda"] = (
            f"channel_alias: {_ALIAS}\nchannels: [conda-forge]\ndefault_channels: [{_ALIAS}/conda-forge]\n"
            f"mirrored_channels:\n  conda-forge: [{_ALIAS}/conda-forge]\n"
        )
    if "debian" in mirrors:
        settings["apt"] = _apt_settings()
    return {tool: text.encode() for tool, text in settings.items()}


def _apt_settings() -> str:
    settings = {
        # A tape is replayed, and a snapshot read, long after its lists have expired.
        "Check-Valid-Until": "false",
        "Languages": "none",
        "PDiffs": "false",
        "Retries": "0",
        # The mirror answers for any https host. What apt trusts is the archive's signature.
        "https::Verify-Peer": "false",
        "https::Verify-Host": "false",
    }
    for scheme in ("http", "https"):
        settings |= {f"{scheme}::Proxy": ADDRESS, f"{scheme}::Timeout": _PATIENCE}
        settings |= {f"{scheme}::Proxy::{host}": "DIRECT" for host in _LOOPBACK}
    return "".join(f'Acquire::{key} "{value}";\n' for key, value in settings.items())
