"""Gets certificates and log entries from Sigstore's services. It is slow to import."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

from sigstore import dsse, oidc
from sigstore.models import ClientTrustConfig
from sigstore.sign import Signer, SigningContext

from ambit_replay.errors import AmbitReplayError, InputError, MachineError, VerificationError
from ambit_replay.formats.document import canonical_json, now
from ambit_replay.store.config_files import read_text
from ambit_replay.trust.keys import Account
from ambit_replay.trust.roots import Roots, public_root, read_root
from ambit_replay.trust.sigstore.certificates import check_certified

TOKEN_VARIABLE = "SIGSTORE_ID_TOKEN"
# The log must take an entry before its certificate expires.
_RENEWAL_MARGIN = timedelta(minutes=1)


class SigstoreClient:
    """The public services, or those that a client trust configuration names. Not for several threads."""

    def __init__(self, config_file: Path | None, pinned: Roots, say: Callable[[str], None]) -> None:
        self._say = say
        # The public services may have moved to keys that only a pinned root has.
        self._roots = (read_root(config_file),) if config_file else (public_root(), *pinned)
        origin = config_file or "The public Sigstore's configuration"
        with _explained(f"{origin} cannot be used", InputError if config_file else MachineError):
            if config_file:
                config = ClientTrustConfig.from_json(read_text(config_file))
            else:
                config = ClientTrustConfig.production()
            self._services = config.signing_config
            self._context = SigningContext.from_trust_config(config)
        self.timestamp_url = next((each.url for each in self._services.get_tsas()), None)
        self._signer: Signer | None = None
        self._account: Account | None = None
        self._renew_at = now()

    def log_in(self, statement: bytes) -> tuple[Account, bytes]:
        """Sign a first statement, asking the user to log in if need be."""
        with _explained("No identity token could be obtained", InputError):
            token = _supplied_token() or self._interactive_token()
        account, raw = self._sign(statement, token)
        self._say(f"Signing as {account.fingerprint}. That name goes into the transparency log.")
        return account, raw

    def sign_unattended(self, statement: bytes) -> bytes | None:
        """Sign a statement, or return None if the certificate has expired and a new one needs a login."""
        if now() < self._renew_at:
            return self._sign(statement, None)[1]
        try:
            token = _supplied_token()
        except oidc.IdentityError:
            token = None
        return self._sign(statement, token)[1] if token else None

    def _sign(self, statement: bytes, token: oidc.IdentityToken | None) -> tuple[Account, bytes]:
        with _explained("Sigstore did not sign"):
            self._signer = Signer(token, self._context) if token else self._signer
            assert self._signer is not None
            bundle = self._signer.sign_dsse(dsse.Statement(statement))
        self._renew_at = bundle.signing_certificate.not_valid_after_utc - _RENEWAL_MARGIN
        raw = canonical_json(json.loads(bundle.to_json()))
        # What could not be verified later is never written.
        try:
            account = check_certified(raw, self._roots, "What Sigstore returned").account
        except VerificationError as error:
            raise MachineError(
                error.message,
                "If it has changed its keys, get its new configuration. For the public Sigstore, pin its new "
                "root with `ambit-replay trust root FILE`.",
            ) from None
        if account != (self._account or account):
            raise MachineError(f"The identity changed to {account.fingerprint} while this command ran.")
        self._account = account
        return account, raw

    def _interactive_token(self) -> oidc.IdentityToken:
        if not sys.stdin.isatty():
            raise InputError(
                "Keyless signing needs a login, and there is neither a terminal nor an identity from CI.",
                f"Set {TOKEN_VARIABLE}, or in GitHub Actions give the job `id-token: write`.",
            )
        # Standard output is kept for the command's answer.
        with contextlib.redirect_stdout(sys.stderr):
            return oidc.Issuer(self._services.get_oidc_url()).identity_token()


def _supplied_token() -> oidc.IdentityToken | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or oidc.detect_credential()
    return oidc.IdentityToken(token) if token else None


@contextlib.contextmanager
def _explained(failure: str, kind: type[AmbitReplayError] = MachineError) -> Iterator[None]:
    try:
        yield
    except AmbitReplayError:
        raise
    # The library's errors have no common base.
    except Exception as error:  # noqa: BLE001
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise kind(
            f"{failure}: {cause.rstrip('.')}.",
            "Fix that and repeat the command, or sign with your key by leaving out --keyless.",
        ) from None
