"""Finds the corrected versions of a result's cases, and signs the amendments that apply them."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.seal import copy_grants
from ambit_replay.cases.verify import SealedCase
from ambit_replay.cases.versions import is_version_of
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Amendment
from ambit_replay.formats.document import now
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.runs.plan import file_version
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.identity import Identity

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edit:
    """Another version of one of a result's cases. `obstacle` says why it cannot amend the result, if so."""

    planned_id: str
    case: SealedCase
    obstacle: str | None

    def describe(self) -> str:
        if self.obstacle is None:
            return f"The bundle has a newer version of the case {self.case.name}, with a corrected oracle."
        return f"The bundle's version of the case {self.case.name} cannot be used: {self.obstacle}."


def find_edits(
    records: Records, offered: Sequence[SealedCase], stored: Mapping[str, SealedCase]
) -> list[Edit]:
    """Pair each of a result's cases with its newest other version. `stored` are its own, by planned id."""
    current, by_name = {case.case_id for case in records.cases.values()}, defaultdict(list)
    for case in sorted(offered, key=lambda each: each.seal.predicate.signed_at):
        if case.task and case.case_id not in current:
            by_name[case.name].append(case)
    edits = []
    for planned_id, record in records.cases.items():
        # Two of a result's cases may share a name, and one version can correct only one of them.
        others = [case for case in by_name[record.name] if is_version_of(case, record)]
        if others:
            by_name[record.name].remove(others[-1])
            edits.append(Edit(planned_id, others[-1], _obstacle(others[-1], record, stored.get(planned_id))))
    return edits


def _obstacle(case: SealedCase, record: CaseRecord, judged_by: SealedCase | None) -> str | None:
    if case.seal.signer != record.seal.signer:
        return "another author sealed it"
    if any(version.case_id == case.case_id for version in record.versions()):
        return "an amendment has already replaced it"
    if judged_by is None:
        return "the version that was run is not here to compare it with, so name that bundle too"
    changes = case.require_task().definition.changes_from(judged_by.require_task().definition)
    changes = changes or case.seal.predicate.changes_from(record.seal.predicate)
    return (
        f"more than its oracle has changed ({', '.join(changes)}), so it needs new runs" if changes else None
    )


def require_author(edit: Edit, identity: Identity) -> None:
    """Raise `InputError` unless the user wrote the corrected case and can open it."""
    case = edit.case
    if case.seal.signer != identity.signer:
        raise InputError(
            f"Only its author, {case.seal.signer}, can amend the case {case.name}.",
            "Send them the result, and have them run this command.",
        )
    if not (case.has_vault and find_case_key(case, identity)):
        raise InputError(f"The corrected oracle of {case.name} is withheld.", "Name the whole bundle.")


def amend_case(edit: Edit, replaced: SealedCase, reason: str, records: Records, author: Identity) -> None:
    """Sign and file an amendment. From then on, no earlier verdict on that case counts."""
    record, folder = records.cases[edit.planned_id], records.folder
    _log.info("Amending the case %s to %s", record.name, edit.case.case_id)
    amendment = Amendment(
        signed_at=now(),
        plan=records.plan.digest,
        case_id=edit.planned_id,
        seal=folder.blobs.put(edit.case.seal.raw),
        reason=reason,
        supersedes=record.amendment_digest,
    )
    corrected = record.amended(sign(amendment, author), CaseRecord.of(edit.case.seal, edit.case.contents))
    corrected.learn(edit.case.notices)
    # Whoever could recheck the first verdicts can then recheck these.
    corrected.grants = copy_grants(replaced, edit.case, author)
    file_version(record, replaced.blobs, folder)
    file_version(corrected, edit.case.blobs, folder)
    for grant in corrected.grants:
        folder.add("cases", grant)
    records.cases[edit.planned_id] = corrected
