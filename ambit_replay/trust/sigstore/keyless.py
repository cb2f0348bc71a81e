"""Signing as an OpenID Connect identity, with one login for a whole command."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import canonical_json, now
from ambit_replay.formats.statement import Delegation
from ambit_replay.store.config_files import read_text
from ambit_replay.store.files import write_atomically
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.identity import Identity, Secrets, new_signing_key
from ambit_replay.trust.keys import ExportedKeys, PublicKey

if TYPE_CHECKING:
    from ambit_replay.trust.sigstore.client import SigstoreClient


class KeylessIdentity(Identity):
    """Signs as an OpenID Connect identity.

    A certificate lasts minutes and a plan may last days, so logging in delegates to a key in memory.

    That key signs runs and verdicts, and all else if a certificate can no longer be had without the user.
    Grants are still opened with `local`, the user's own keys.
    """

    def __init__(
        self, local: Callable[[], Identity], home: Path, connect: Callable[[], "SigstoreClient"]
    ) -> None:
        self._local = local
        self._home = home
        self._connect = connect
        self._client: SigstoreClient | None = None
        self._lock = threading.RLock()

    @property
    def public(self) -> ExportedKeys:
        self._logged_in()
        return self._public

    @property
    def opening(self) -> SecretKey | None:
        return self._local().opening

    def unlock(self) -> Secrets:
        self._logged_in()
        return self._secrets

    def certify(self, statement: Callable[[], bytes]) -> bytes | None:
        with self._lock:
            return self._logged_in().sign_unattended(statement())

    def _logged_in(self) -> "SigstoreClient":
        with self._lock:
            if self._client is None:
                client, signing, recipient = (
                    self._connect(),
                    new_signing_key(),
                    self._local().public.recipient,
                )
                delegation = Delegation(signed_at=now(), to_key=PublicKey(signing.public_key()).fingerprint)
                account, proof = client.log_in(canonical_json(delegation.to_statement()))
                self._secrets = Secrets(signing, None, (proof.decode(),))
                self._public = ExportedKeys(account, recipient)
                self.timestamp_url = self.timestamp_url or client.timestamp_url
                name = account.fingerprint.encode()
                write_atomically(_accounts_folder(self._home) / to_hex(digest_of(name)), name, private=True)
                self._client = client
            return self._client


def own_accounts(home: Path) -> list[str]:
    """The identities that the user has signed as, which they trust as they do their own key."""
    return [read_text(path).strip() for path in sorted(_accounts_folder(home).glob("[!.]*"))]


def _accounts_folder(home: Path) -> Path:
    return home / "keys" / "accounts"
