"""Journals as they are stored: JSON Lines, one blob for each service."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ambit_replay.formats.document import Blob, parse_json
from ambit_replay.formats.services import JournalEntry
from ambit_replay.store.blobs import Blobs

# For all the services of a run together. A candidate that passes either is over its budget.
MAX_JOURNAL_BYTES = 32 * 2**20
MAX_JOURNAL_ENTRIES = 100_000
# Requests that are in flight when the limit is passed are still journalled.
_MAX_READ_BYTES = 32 * MAX_JOURNAL_BYTES


def store_journals(
    services: Iterable[str], entries: Sequence[Mapping[str, Any]], blobs: Blobs
) -> dict[str, Blob]:
    # Not the canonical form, which cannot hold all that a candidate may send.
    lines = [(each["service"], json.dumps(each, sort_keys=True, separators=(",", ":"))) for each in entries]
    return {
        name: blobs.put("".join(f"{line}\n" for service, line in lines if service == name).encode())
        for name in services
    }


def read_journals(journals: Mapping[str, Blob] | None, blobs: Blobs) -> list[JournalEntry]:
    """The entries of all the journals that a run's evidence names, in the order in which they happened."""
    entries = []
    for name, blob in (journals or {}).items():
        piece = f"The journal of {name}"
        for line in blobs.read(blob.digest, piece, _MAX_READ_BYTES).splitlines():
            entries.append(JournalEntry.from_json(parse_json(line, piece), piece))
    return sorted(entries, key=lambda entry: entry.sequence)
