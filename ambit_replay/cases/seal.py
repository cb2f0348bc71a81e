"""Encrypting and signing a draft, and granting its key."""

import base64
import dataclasses
from collections.abc import Iterable

from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.vault import read_vault, vault_entries, write_vault
from ambit_replay.cases.verify import CaseReader, SealedCase
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import CheckSummary, Grant, Seal
from ambit_replay.formats.document import Blob, now
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.trust.attestation import Attestation, sign
from ambit_replay.trust.encryption import SecretKey, encrypt
from ambit_replay.trust.identity import KEY_VARIABLE, Identity
from ambit_replay.trust.keys import ExportedKeys
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.verifier import Verifier


def seal_draft(draft: Draft, author: Identity, earlier: Iterable[SealedCase] = ()) -> SealedCase:
    """Seal into the draft's blobs. An earlier seal of this case id keeps its key, grants and ciphertext."""
    file, check = draft.folder.file, draft.check
    if file.case_class == "core" and not (check and check.ok):
        state = "failed its last check" if check else "has not been checked since it last changed"
        raise InputError(
            f"The core case {file.name} {state}.", f"Run `ambit-replay case check {draft.folder.path}`."
        )
    previous, key = _earlier_key(draft, author, earlier)
    public = file.exposure == "public"
    seal = Seal(
        signed_at=now(),
        definition=draft.blobs.put(draft.definition.to_bytes()),
        case_class=file.case_class,
        exposure=file.exposure,
        cutoff=file.cutoff,
        platform=file.platform,
        oracle_kind=draft.definition.oracle.kind,
        isolation=draft.definition.oracle.isolation,
        requires=file.requires,
        profile=file.profile,
        on_limit=draft.definition.budget.on_limit,
        contents=draft.blobs.put(draft.contents.to_bytes()),
        vault=_vault(draft, key, previous),
        recipient=key.recipient,
        check=CheckSummary(ok=check.ok, repeats=check.repeats, checked=check.checked) if check else None,
        name=None if file.exposure == "protected" else file.name,
        key=key.reveal() if public else None,
    )
    signed = (
        previous.seal if previous and _says_the_same(previous.seal.predicate, seal) else sign(seal, author)
    )
    packed = (draft.base, draft.input)
    reader = CaseReader(draft.blobs, Verifier(TrustPolicy(author.signer, [])), just_packed=packed)
    case = reader.read(signed, previous.grants if previous else (), task=True, vault=True)
    if not public:
        if author.opening is None:
            raise InputError(
                f"{KEY_VARIABLE} holds no encryption key, so you could never open the oracle of {file.name}.",
                "Supply the whole file that `ambit-replay key backup` writes.",
            )
        case = _with_grant(case, key, author, author.public)
    case.copy_to(draft.blobs)
    return case


def control_runner_of(draft: Draft) -> tuple[SealedCase, SecretKey]:
    """Seal a draft under a throwaway key, to try it exactly as it will run. It is never stored."""
    file = draft.folder.file.model_copy(update={"case_class": "synthetic_supplement", "exposure": "public"})
    unchecked = dataclasses.replace(draft, folder=dataclasses.replace(draft.folder, file=file))
    lists = draft.test_lists
    carried = lists and lists.model_copy(update={"inputs": unchecked.test_list_inputs})
    case = seal_draft(unchecked.with_lock(tests=carried), Identity.generate())
    return case, SecretKey.parse(case.seal.predicate.key or "")


def grant_case(case: SealedCase, author: Identity, to: ExportedKeys) -> SealedCase:
    """The case with its key granted to one more person."""
    key = find_case_key(case, author) if case.seal.signer == author.signer else None
    if key is None:
        raise InputError(
            f"Only its author, {case.seal.signer}, can grant the case {case.name}.",
            "Ask them, or use the home that sealed it.",
        )
    return _with_grant(case, key, author, to)


def copy_grants(earlier: SealedCase, case: SealedCase, author: Identity) -> list[Attestation[Grant]]:
    """Return grants of a case's key to everyone else who has a grant of an earlier version."""
    key = find_case_key(case, author)
    if key is None or case.status.key:
        return []
    for grant in (each.predicate for each in earlier.grants):
        case = _granted_to(case, key, author, grant.to_signer, grant.to_recipient)
    return [grant for grant in case.grants if grant.predicate.to_signer != author.signer]


def _with_grant(case: SealedCase, key: SecretKey, author: Identity, to: ExportedKeys) -> SealedCase:
    if to.recipient is None:
        raise InputError(
            "That file has no encryption key.", "Ask for the one that `ambit-replay key export` writes."
        )
    return _granted_to(case, key, author, to.signing.fingerprint, to.recipient)


def _granted_to(
    case: SealedCase, key: SecretKey, author: Identity, signer: str, recipient: str
) -> SealedCase:
    person = (signer, recipient)
    if any((each.predicate.to_signer, each.predicate.to_recipient) == person for each in case.grants):
        return case
    grant = Grant(
        signed_at=now(),
        case_id=case.case_id,
        recipient=key.recipient,
        to_signer=signer,
        to_recipient=recipient,
        wrapped_key=base64.b64encode(encrypt(key.reveal().encode(), recipient)).decode(),
    )
    signed: Attestation[Grant] = sign(grant, author)
    return dataclasses.replace(case, grants=(*case.grants, signed))


def _earlier_key(
    draft: Draft, author: Identity, earlier: Iterable[SealedCase]
) -> tuple[SealedCase | None, SecretKey]:
    for case in earlier:
        # A key that has been public can protect nothing.
        spent = case.seal.predicate.key is not None and draft.folder.file.exposure != "public"
        own = (case.case_id, case.seal.signer) == (draft.case_id, author.signer)
        if own and not spent and (key := find_case_key(case, author)):
            return case, key
    return None, SecretKey.generate()


def _vault(draft: Draft, key: SecretKey, previous: SealedCase | None) -> Blob:
    if (
        previous
        and previous.has_vault
        and tree_digest(read_vault(previous, key)) == tree_digest(vault_entries(draft))
    ):
        kept = previous.seal.predicate.vault
        draft.blobs.copy_from(previous.blobs, kept, f"The sealed oracle of the case {previous.name}")
        return kept
    return write_vault(draft, key.recipient)


def _says_the_same(earlier: Seal, seal: Seal) -> bool:
    return earlier == seal.model_copy(
        update={"signed_at": earlier.signed_at, "signer_key": earlier.signer_key, "version": earlier.version}
    )
