"""Finds which formats and fields a frozen sample holds, by reading every document in it."""

import contextlib
import typing
from unittest import mock

from ambit_replay.api.schema import _models
from ambit_replay.cases.candidate_folder import CandidateFile, CandidateLock
from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.folder import CaseFile
from ambit_replay.cases.lock import CaseLock
from ambit_replay.cases.vault import open_vault
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys, find_cases, open_bundle_cases, open_source
from ambit_replay.formats.document import Document
from ambit_replay.formats.services import JournalEntry
from ambit_replay.formats.tape import Call, TapeEnd, TapeStart
from ambit_replay.formats.witness import WitnessRequest
from ambit_replay.results.findings import findings_on
from ambit_replay.services.journals import read_journals
from ambit_replay.store.config_files import read_lock, read_settings
from ambit_replay.store.tapes import read_calls
from ambit_replay.trust.policy import TrustFile


def field_name(model, field):
    """Name a field by the class that declares it, such as `result.Run.restarts`."""
    owner = next(each for each in model.__mro__ if field in vars(each).get("__annotations__", ()))
    return f"{owner.__module__.rpartition('.')[2]}.{owner.__name__}.{field}"


def stored_fields():
    """Name each field of each stored format, and of the lines of tapes and journals."""
    # A request to a witness is sent, and never stored.
    pending = [*(set(_models().values()) - {WitnessRequest}), TapeStart, Call, TapeEnd, JournalEntry]
    models = set()
    while pending:
        hint = pending.pop()
        pending += typing.get_args(hint)
        if isinstance(hint, type) and issubclass(hint, Document) and hint not in models:
            models.add(hint)
            hint.model_rebuild()
            pending += (field.annotation for field in hint.model_fields.values())
    return {field_name(model, field) for model in models for field in model.model_fields}


@contextlib.contextmanager
def noting_fields(found):
    """Add to `found` each field that is read with a value other than its default, or that has one value."""

    def note(value):
        if isinstance(value, Document):
            for name, field in type(value).model_fields.items():
                held = getattr(value, name)
                if name in ("format", "version") or held != field.get_default(call_default_factory=True):
                    found.add(field_name(type(value), name))
                note(held)
        elif isinstance(value, tuple | list | dict):
            for each in value.values() if isinstance(value, dict) else value:
                note(each)

    def noting(method):
        validate = getattr(Document, method).__func__

        def validated(model, *arguments, **options):
            note(document := validate(model, *arguments, **options))
            return document

        return mock.patch.object(Document, method, classmethod(validated))

    with noting("model_validate"), noting("model_validate_json"):
        yield


def read_settings_and_locks(release):
    for name, model in {
        "case.toml": CaseFile,
        "candidate.toml": CandidateFile,
        "policy.toml": TrustFile,
    }.items():
        for path in release.rglob(name):
            read_settings(path, model)
    for name, model in {"case.lock": CaseLock, "candidate.lock": CandidateLock}.items():
        for path in release.rglob(name):
            read_lock(path, model)


def read_oracles(bundle, reader):
    """Read the oracles of a bundle of public cases."""
    with CommandContext(reader.options()) as context:
        for case in open_bundle_cases(bundle, context.keyring.verifier()):
            open_vault(case, find_case_key(case, None), context.home.new_folder())


def read_private_parts(path, reader, bundles=()):
    """Read what `verify` only hashes: a result's oracles, findings, journals and tapes."""
    with CommandContext(reader.options()) as context:
        verifier = context.keyring.verifier()
        source = open_source(path, verifier, context.home)
        records, blobs = source.records, source.records.folder.blobs
        cases = find_cases(records, bundles, verifier, context.home, source.kit)
        keys = case_keys(records, cases, context.keyring)
        for case_id, case in cases.items():
            open_vault(case, keys[case_id], context.home.new_folder())
        for slot in records.attempts:
            assert findings_on(slot, records, keys[slot.case_id])
        for evidence in map(records.evidence, records.all_attempts()):
            read_journals(evidence.journals, blobs)
            if evidence.tape:
                list(read_calls(evidence.tape, blobs))
