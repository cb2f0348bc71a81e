"""Lists the credentials that a benchmark commits on purpose, so that its imported cases can be sealed."""

import filecmp
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ambit_replay.cases.folder import CaseFolder
from ambit_replay.cases.git.working_tree import WorkingTree, repository_of
from ambit_replay.cases.secrets.check import find_secrets
from ambit_replay.cases.secrets.scan import IDENTITY
from ambit_replay.runtime import Runtime
from ambit_replay.store.files import write_atomically
from ambit_replay.store.trees.entries import walk


def allow_committed_secrets(tasks: Mapping[Path, Path], runtime: Runtime) -> None:
    """Put in `allow_secrets` each file that looks secret and is a copy of one that its task has committed.

    `tasks` gives the task's folder for each case's folder.
    """
    cases = [CaseFolder.read(case) for case, task in tasks.items() if repository_of(task.resolve())]
    allowed: dict[Path, list[str]] = defaultdict(list)
    for finding in find_secrets(cases, (), runtime):
        case = finding.owner.settings_file.parent
        if (
            not finding.is_setting
            and finding.what != IDENTITY
            and _is_committed(case / finding.name, tasks[case])
        ):
            allowed[finding.owner.settings_file].append(finding.name)
    for file, names in allowed.items():
        line = f"allow_secrets = {json.dumps(names, ensure_ascii=False)}\n"
        write_atomically(file, line.encode() + file.read_bytes())
        runtime.say(f"{file} now allows what its task commits that looks secret: {', '.join(names)}.")


def _is_committed(copy: Path, task: Path) -> bool:
    tree = WorkingTree(task)
    paths = (os.fsdecode(entry.path) for entry in walk(task) if entry.kind.has_content)
    return any(filecmp.cmp(copy, task / path, shallow=False) and tree.committed_in(path) for path in paths)
