"""Send a comment at most once, only when allowed, and confirm it only by reading it back.

Every answer keeps three things apart: the `mapping` of the call, the policy's `authorization`, and the
provider's `outcome`.
"""

import contextlib
import json
import re
from typing import Any, NamedTuple

from . import policy
from .ledger import Ledger
from .mapping import Json, arguments_of, digest, is_accepted, project, result
from .provider import McpProvider, RestProvider
from .transport import is_loopback

NOT_EVALUATED = {"decision": "not_evaluated"}
_OCCURRENCE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,119}")
_FAILURES = (OSError, ValueError)


class Settings(NamedTuple):
    """There is no default provider. `policy` is a file or an address."""

    strategy: str = "protocol"
    opa: str = "opa"
    ledger: str = "ledger"
    policy: str = ""
    api: str = ""
    mcp: str = ""
    token: str = ""
    seconds: float = 20
    allow_real_writes: bool = False


class WithheldError(Exception):
    """Nothing was sent. Unless the policy was asked, the decision is never `deny`."""

    def __init__(self, reason: str, authorization: Json | None = None) -> None:
        self.reason = reason
        self.authorization = authorization or policy.failure(reason)


class Gate:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.ledger = Ledger(settings.ledger)

    def map(self, request: Json) -> Json:
        """A description that comes with the request is checked under either strategy."""
        native, context = request.get("native"), request.get("context")
        if "description" in request:
            description = request["description"]
        else:
            mapping = project(native, context)
            if self.settings.strategy == "structured" or not is_accepted(mapping):
                return mapping
            from .description import describe

            description = describe(request["native"], request["context"], mapping["projection"])
        from .checker import check

        return check(
            native, context, description if isinstance(description, str) else json.dumps(description)
        )

    def current_policy(self) -> Any:
        return policy.read_policy(self.settings.policy, self.settings.seconds)

    def decide(self, request: Json, mapping: Json, rules: Any) -> Json:
        principal, settings = request["context"]["principal"], self.settings
        return policy.decide(
            mapping["projection"], principal, rules, opa=settings.opa, seconds=settings.seconds
        )

    def assess(self, request: Json) -> Json:
        """Map and decide under the request's own policy. It sends and records nothing."""
        mapping = self.map(request)
        decided = self.decide(request, mapping, request.get("policy")) if is_accepted(mapping) else None
        return {"mapping": mapping, "authorization": decided or NOT_EVALUATED}

    def dispatch(self, request: Json) -> Json:
        mapping = self.map(request)
        try:
            provider = self._provider(request, mapping, writing=True)
            if suppressed := self._reserve(request):
                return _answer(mapping, NOT_EVALUATED, _outcome("duplicate_suppressed", suppressed))
            authorization = self._clear_to_send(request, mapping, provider)
        except WithheldError as withheld:
            return _answer(mapping, withheld.authorization, _outcome("withheld", withheld.reason))
        return _answer(mapping, authorization, self.deliver(request, mapping, provider))

    def reconcile(self, request: Json) -> Json:
        """Find out what became of an occurrence. It only reads from the provider, and ignores the policy."""
        mapping = self.map(request)
        try:
            outcome = self._recover(request, mapping, self._provider(request, mapping, writing=False))
        except WithheldError as refused:
            outcome = _outcome("unknown", refused.reason)
        except _FAILURES:
            outcome = _outcome("unknown", "reconciliation_failure")
        return _answer(mapping, NOT_EVALUATED, {**outcome, "automatic_resend": False})

    def authorize(self, request: Json, mapping: Json) -> Json:
        try:
            rules = self.current_policy()
        except _FAILURES:
            return policy.failure("policy_unavailable")
        return self.decide(request, mapping, rules)

    def send(self, request: Json, provider: RestProvider) -> int:
        return provider.create_comment(request.get("send_seconds", self.settings.seconds))

    def deliver(self, request: Json, mapping: Json, provider: RestProvider) -> Json:
        """After the send has begun, no failure shows that nothing was written."""
        occurrence, known = request["occurrence"], {}
        try:
            known["comment_id"] = comment_id = self.send(request, provider)
            comment = provider.read_comment(comment_id)
            if provider.matches(comment, request["context"]["principal"], comment_id):
                return self._confirm(occurrence, "inflight", comment, mapping, "read_back")
            reason = "readback_mismatch"
        except _FAILURES:
            reason = "provider_or_readback_failure"
        with contextlib.suppress(OSError):
            self.ledger.move(occurrence, "inflight", "unknown", reason=reason, **known)
        return _outcome("unknown", reason)

    def _provider(self, request: Json, mapping: Json, *, writing: bool) -> RestProvider:
        if not is_accepted(mapping):
            raise WithheldError("mapping_not_accepted", NOT_EVALUATED)
        settings, occurrence = self.settings, request.get("occurrence")
        over_mcp, seconds = request["native"]["lane"] == "mcp", request.get("send_seconds", 1)
        addresses = [settings.api, settings.mcp] if over_mcp else [settings.api]
        if not (
            isinstance(occurrence, str)
            and _OCCURRENCE.fullmatch(occurrence)
            and all(map(is_usable_address, addresses))
            and type(seconds) in (int, float)
            and 0 < seconds <= 3600
        ):
            raise WithheldError("invalid_configuration", NOT_EVALUATED)
        if writing and not (settings.allow_real_writes or all(map(is_loopback, addresses))):
            raise WithheldError("real_writes_not_allowed", NOT_EVALUATED)
        arguments = arguments_of(request["native"])
        if over_mcp:
            return McpProvider(settings.api, settings.mcp, settings.token, arguments, settings.seconds)
        return RestProvider(settings.api, settings.token, arguments, settings.seconds)

    def _reserve(self, request: Json) -> str | None:
        """Why the attempt is a duplicate, if it is."""
        try:
            earlier = self.ledger.reserve(request["occurrence"], _binding(request))
        except OSError:
            raise WithheldError("ledger_failure") from None
        if earlier is None:
            return None
        return "already_reserved" if earlier["binding"] == _binding(request) else "binding_mismatch"

    def _clear_to_send(self, request: Json, mapping: Json, provider: RestProvider) -> Json:
        occurrence = request["occurrence"]
        try:
            existing = self._preflight(request["context"]["principal"], provider)
            # Last of all, so that a revocation has as little time as possible in which to be missed.
            authorization = self.authorize(request, mapping)
            if authorization["decision"] != "allow":
                raise WithheldError(authorization["reason"], authorization)
        except WithheldError as withheld:
            with contextlib.suppress(OSError):
                self.ledger.move(occurrence, "reserved", "withheld", reason=withheld.reason)
            raise
        try:
            self.ledger.move(occurrence, "reserved", "inflight", pre_dispatch_comment_ids=existing)
        except OSError:
            raise WithheldError("ledger_failure", authorization) from None
        return authorization

    def _preflight(self, principal: str, provider: RestProvider) -> list[int]:
        try:
            login = provider.principal()
        except _FAILURES:
            raise WithheldError("provider_identity_unavailable") from None
        # An address on loopback may still be a tunnel to the real thing.
        if not (provider.simulated or self.settings.allow_real_writes):
            raise WithheldError("real_writes_not_allowed", NOT_EVALUATED)
        if login != principal:
            raise WithheldError("provider_principal_mismatch")
        try:
            comments = provider.list_comments()
        except _FAILURES:
            raise WithheldError("provider_preflight_unavailable") from None
        if any(provider.matches(comment, principal) for comment in comments):
            raise WithheldError("preexisting_matching_content", NOT_EVALUATED)
        return [comment["id"] for comment in comments]

    def _recover(self, request: Json, mapping: Json, provider: RestProvider) -> Json:
        record = self.ledger.read(request["occurrence"])
        if record is None:
            return _outcome("unknown", "missing_occurrence_preflight")
        if record["binding"] != _binding(request):
            return _outcome("unknown", "binding_mismatch")
        if record["state"] not in ("inflight", "unknown"):
            stored = {"receipt": {"comment_id": record["comment_id"]}} if "comment_id" in record else {}
            return _outcome(record["state"], "no_reconciliation_needed", **stored)
        known, before = record.get("comment_id"), record.get("pre_dispatch_comment_ids")
        if not isinstance(before, list):
            return _outcome("unknown", "missing_occurrence_preflight")
        if known is None:
            seen = [comment for comment in provider.list_comments() if comment["id"] not in before]
            evidence = "new-current-content-since-preflight-not-execution-attribution"
        else:
            seen, evidence = [provider.read_comment(known)], "known-response-id-and-current-content"
        found = [
            comment for comment in seen if provider.matches(comment, request["context"]["principal"], known)
        ]
        if len(found) != 1:
            return _outcome("unknown", "no_unique_readback")
        confirmed = self._confirm(request["occurrence"], record["state"], found[0], mapping, "reconciled")
        return {**confirmed, "recovery_evidence": evidence}

    def _confirm(self, occurrence: str, state: str, comment: Json, mapping: Json, observation: str) -> Json:
        projection = mapping["projection"]
        self.ledger.move(
            occurrence, state, "confirmed", comment_id=comment["id"], content_sha256=projection["body_sha256"]
        )
        receipt = {
            "comment_id": comment["id"],
            "url": comment.get("html_url"),
            "api_url": comment["url"],
            "actor": comment["user"]["login"],
            "content_matches": True,
            "observation": observation,
            **{name: comment.get(name) for name in ("issue_url", "created_at", "updated_at")},
            **{name: projection[name] for name in ("body_sha256", "body_bytes")},
        }
        return _outcome("confirmed", observation, receipt=receipt)


def is_usable_address(url: str) -> bool:
    """A token goes in the clear only to this machine."""
    return url.startswith("https://") or (url.startswith("http://") and is_loopback(url))


def refusal(reason: str) -> Json:
    """The answer to a request that could not be read."""
    return _answer(
        result("invalid_input", reason), NOT_EVALUATED, _outcome("withheld", "mapping_not_accepted")
    )


def _binding(request: Json) -> str:
    return digest({"native": request["native"], "context": request["context"]})


def _outcome(state: str, reason: str, **more: Any) -> Json:
    return {"state": state, "reason": reason, **more}


def _answer(mapping: Json, authorization: Json, outcome: Json) -> Json:
    return {"mapping": mapping, "authorization": authorization, "outcome": outcome}
