"""Finds the oracle's tests that the runner did not run, however the answer brought that about.

An oracle may leave out tests of its own accord. It then does so for the control too, which clears the sign.
"""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ambit_replay.oracles.guards.changes import MAX_SOURCE_BYTES
from ambit_replay.oracles.guards.inside.names import dotted, has_test_name
from ambit_replay.oracles.guards.signs import Sign
from ambit_replay.store.trees.entries import walk

_TEST = re.compile(rb"(?m)^[ \t]*(?:async )?def (test\w*)\(")


def left_out_tests(oracle_files: Path, outcomes: Mapping[str, set[str]]) -> set[Sign]:
    """Give a sign for each name of which the oracle defines more tests than passed or failed."""
    defined: Counter[str] = Counter()
    for entry in walk(oracle_files):
        if has_test_name("/oracle/" + os.fsdecode(entry.path)) and entry.size <= MAX_SOURCE_BYTES:
            defined.update(name.decode() for name in _TEST.findall(b"".join(entry.chunks)))
    # A test's parameters may depend on the answer, so only its function counts.
    ran = {dotted(test_id).partition("[")[0] for test_id, seen in outcomes.items() if seen != {"skipped"}}
    return {Sign("left-out", name) for name in defined - Counter(each.rpartition(".")[2] for each in ran)}
