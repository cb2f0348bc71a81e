"""Recognises two versions of one case, whose ids differ because it was edited and sealed again."""

from typing import Protocol

from ambit_replay.formats.case import CaseContents
from ambit_replay.formats.custody import Index
from ambit_replay.trust.attestation import Attestation


class Version(Protocol):
    """A sealed case, or a result's record of one. `contents` are None where they are withheld."""

    @property
    def case_id(self) -> str: ...

    @property
    def contents(self) -> CaseContents | None: ...

    @property
    def index(self) -> Attestation[Index] | None: ...


def is_version_of(later: Version, earlier: Version) -> bool:
    """Say whether one case is an edited form of another.

    They must have one name. Unrelated suites may use it too, so they must also share a lock or a task, or
    one must have replaced the other in a bundle. Where a name is withheld, only the bundle can tell.
    """
    new, old = later.contents, earlier.contents
    if later.case_id == earlier.case_id or (new and old and new.name != old.name):
        return False
    if new is None or old is None:
        return _was_replaced(earlier, later) and not _is_listed(later.case_id, earlier.index)
    same_task = (new.base.digest, new.input.digest) == (old.base.digest, old.input.digest)
    return new.salt == old.salt or same_task or _was_replaced(earlier, later)


def _was_replaced(earlier: Version, later: Version) -> bool:
    superseded = later.index.predicate.superseded if later.index else ()
    was_listed = any(entry.case_id == earlier.case_id for entry in superseded)
    return was_listed and not _is_listed(earlier.case_id, later.index)


def _is_listed(case_id: str, index: Attestation[Index] | None) -> bool:
    return index is not None and any(entry.case_id == case_id for entry in index.predicate.cases)
