"""The choices that every verb takes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import platformdirs


@dataclass(frozen=True)
class Progress:
    """How far a plan has got. `counts` maps each state to its number of runs so far."""

    done: int
    total: int
    counts: Mapping[str, int]
    cost: float | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    """Where things are kept, whom to trust and how to run. The defaults are the command line's."""

    # Keys, trust and the store of cases. By default `AMBIT_REPLAY_HOME`, or else the XDG data folder.
    home: Path | None = None
    # Environments and downloads. By default `AMBIT_REPLAY_CACHE`, or else the XDG cache folder.
    cache: Path | None = None
    # Trust files, or exported keys to trust in every role but replayer.
    trust: Sequence[Path] = ()
    # Use no network, even to fetch an environment.
    offline: bool = False
    sandbox: Literal["auto", "bubblewrap", "docker"] = "auto"
    # Runs at once. By default, one for each processor.
    jobs: int | None = None
    # Whether models may be called, at the operator's cost, through their own keys and upstreams.
    live: bool = False
    # A TOML file of model prices, and the most that a whole plan may cost by them.
    prices: Path | None = None
    max_cost: float | None = None
    # Members of a model request, unknown to the gateway, that are harmless on the operator's server.
    allowed_fields: Sequence[str] = ()
    # Sign as an OpenID Connect identity, through Sigstore. By default `AMBIT_REPLAY_KEYLESS`.
    keyless: bool | None = None
    # A private Sigstore's client trust configuration. By default `AMBIT_REPLAY_SIGSTORE_CONFIG`.
    sigstore_config: Path | None = None
    # The URL of an RFC 3161 timestamp authority. By default `AMBIT_REPLAY_TIMESTAMP`.
    timestamp: str | None = None
    # Gives the passphrase of a protected key, unless `AMBIT_REPLAY_PASSPHRASE` does.
    passphrase: Callable[[], str] | None = None
    on_notice: Callable[[str], None] | None = None
    on_progress: Callable[[Progress], None] | None = None

    def say(self, notice: str) -> None:
        """Pass a notice to `on_notice`, if there is one."""
        if self.on_notice:
            self.on_notice(notice)

    def home_folder(self) -> Path:
        return _folder(self.home, "AMBIT_REPLAY_HOME", platformdirs.user_data_path)

    def cache_folder(self) -> Path:
        return _folder(self.cache, "AMBIT_REPLAY_CACHE", platformdirs.user_cache_path)

    def signs_keylessly(self) -> bool:
        wanted = os.environ.get("AMBIT_REPLAY_KEYLESS", "").strip().lower()
        return wanted not in ("", "0", "false", "no", "off") if self.keyless is None else self.keyless

    def sigstore_config_file(self) -> Path | None:
        chosen = self.sigstore_config or os.environ.get("AMBIT_REPLAY_SIGSTORE_CONFIG")
        return Path(chosen).expanduser() if chosen else None

    def timestamp_url(self) -> str | None:
        return self.timestamp or os.environ.get("AMBIT_REPLAY_TIMESTAMP") or None


def _folder(chosen: Path | None, variable: str, default: Callable[[str], Path]) -> Path:
    return Path(chosen or os.environ.get(variable) or default("ambit-replay")).expanduser().absolute()
