"""The options that every function of the API takes."""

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

    home: Path | None = None
    """Your folder of keys, trust and cases. By default `AMBIT_REPLAY_HOME`, or the XDG data folder."""
    cache: Path | None = None
    """The folder of environments and downloads. By default `AMBIT_REPLAY_CACHE`, or the XDG cache."""
    trust: Sequence[Path] = ()
    """Policy files, or exported keys to trust in every role except replayer and witness."""
    offline: bool = False
    """Use no network, even to download an environment."""
    sandbox: Literal["auto", "bubblewrap", "docker"] = "auto"
    """Which sandbox to use. "auto" uses bubblewrap where it works, and otherwise Docker."""
    jobs: int | None = None
    """How many runs to do at once. By default, one for each processor."""
    live: bool = False
    """Allow calls to real models, with your API keys and at your cost."""
    prices: Path | None = None
    """A TOML file of model prices."""
    max_cost: float | None = None
    """The most that a whole plan may cost, at those prices."""
    allowed_fields: Sequence[str] = ()
    """Fields of a model request that the gateway does not know, but may pass to your server."""
    keyless: bool | None = None
    """Sign through Sigstore as an account. By default `AMBIT_REPLAY_KEYLESS`."""
    sigstore_config: Path | None = None
    """A private Sigstore's client configuration. By default `AMBIT_REPLAY_SIGSTORE_CONFIG`."""
    timestamp: str | None = None
    """The URL of an RFC 3161 timestamp authority. By default `AMBIT_REPLAY_TIMESTAMP`."""
    passphrase: Callable[[], str] | None = None
    """Returns the passphrase of your keys, if `AMBIT_REPLAY_PASSPHRASE` is not set."""
    on_notice: Callable[[str], None] | None = None
    """Called with each message that the command line would print on standard error."""
    on_progress: Callable[[Progress], None] | None = None
    """Called as runs finish."""

    def say(self, notice: str) -> None:
        """Pass a notice to `on_notice`, if there is one.

        Args:
            notice: The text to show the user.
        """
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
