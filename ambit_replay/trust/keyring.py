"""The user's private keys, and the trust policy that goes with them."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from ambit_replay.errors import InputError
from ambit_replay.options import Options
from ambit_replay.store.home import Home
from ambit_replay.store.trees.known_archives import KnownArchives
from ambit_replay.trust.identity import Identity, create_identity, find_identity
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.sigstore.keyless import KeylessIdentity, own_accounts
from ambit_replay.trust.verifier import Verifier

if TYPE_CHECKING:
    from ambit_replay.trust.sigstore.client import SigstoreClient


class Keyring:
    """Finds the user's keys on first use. Threads may share it.

    It holds the key that opens grants, so the code that runs a candidate is never given it.
    """

    def __init__(self, options: Options, home: Home) -> None:
        self._options = options
        self._home = home
        self._lock = threading.RLock()
        self._keys: Identity | None = None
        self._keyless: Identity | None = None
        if options.signs_keylessly():
            self._keyless = KeylessIdentity(self.keys, home.path, self._connect_to_sigstore)

    def existing_keys(self) -> Identity | None:
        """Return the keys in the home or in `AMBIT_REPLAY_KEY`, even if signing is keyless."""
        with self._lock:
            self._keys = self._keys or find_identity(self._home.path, self._options.passphrase)
            return self._keys

    def keys(self) -> Identity:
        """Return the user's keys, and create them if there are none."""
        with self._lock:
            self._keys = self.existing_keys() or create_identity(self._home.create(), self._options.say)
            return self._keys

    def existing_identity(self) -> Identity | None:
        """Return who would sign, without creating keys or asking for a passphrase or a login."""
        return self._keyless or self.existing_keys()

    def identity(self) -> Identity:
        """Return who signs, unlocked and ready. Keys are created if there are none."""
        identity, url = self._keyless or self.keys(), self._options.timestamp_url()
        if url:
            self._require_network("a timestamp")
            identity.timestamp_url = url
        identity.unlock()
        return identity

    def policy(self) -> TrustPolicy:
        """Read whom the user trusts: their own key, the home's trust file and each `--trust` file."""
        home, keys, config = self._home.path, self.existing_keys(), self._options.sigstore_config_file()
        files = [*map(Path, self._options.trust), *([config] if config else ())]
        return TrustPolicy.load(home, keys.signer if keys else None, files, own_accounts(home))

    def verifier(self, *, unknown_signer: bool = False, afresh: bool = False) -> Verifier:
        """Return a new verifier for the user's trust policy. `afresh` relies on no earlier command's work."""
        archives = KnownArchives(None if afresh else self._home.known_archives)
        return Verifier(self.policy(), unknown_signer=unknown_signer, archives=archives)

    def _connect_to_sigstore(self) -> "SigstoreClient":
        self._require_network("keyless signing")
        from ambit_replay.trust.sigstore.client import SigstoreClient

        return SigstoreClient(self._options.sigstore_config_file(), self.policy().roots, self._options.say)

    def _require_network(self, purpose: str) -> None:
        if self._options.offline:
            raise InputError(f"--offline forbids the network that {purpose} needs.", "Leave one of them out.")
