"""Works out which Python modules the oracle takes from the answer, though its own tools have that name."""

import os
import re
from collections.abc import Iterator
from typing import Any

from ambit_replay.formats.oracle import OracleRules
from ambit_replay.oracles.tools.root import Root
from ambit_replay.oracles.tools.selection import Selection
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.sandbox.base import Job
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.entries import Tree


def module_settings(
    selection: Selection, job: Job, stage: CaseSetup, files: Tree, rules: OracleRules
) -> dict[str, Any]:
    """Return the settings of `inside/imports.py`."""
    task = " ".join(
        [Root(stage.input).text(b"/task.md").decode(errors="replace"), *(rules.deliverables or ())]
    )
    projects = [
        (Root(stage.base), b"/"),
        (Root(files), OVERLAY_FOLDER.encode()),
        (selection.root, os.fsencode(job.working_folder)),
    ]
    own = {name for root, top in projects for each in (top, top + b"/src") for name in _modules(root, each)}
    sites = [site for python in selection.environments for site in python.sites if selection.unprotected]
    return {
        "project_modules": frozenset({*own, *re.findall(r"(\w+)\.py\b", task)}),
        "unprotected_modules": frozenset(
            os.fsdecode(name.partition(b".")[0])
            for site in sites
            for name in selection.root.names(site)
            if selection.unprotected.match(site[1:] + b"/" + name)
        ),
        "task_words": frozenset(
            re.sub(r"[-.]", "_", word) for word in re.findall(r"\w+(?:[-.]\w+)*", task.lower())
        ),
    }


def _modules(root: Root, folder: bytes) -> Iterator[str]:
    for name in root.names(folder):
        if name.endswith(b".py") or root.file(b"%s/%s/__init__.py" % (folder, name)):
            yield os.fsdecode(name.removesuffix(b".py"))
