"""Opens the machine in which an oracle's job runs."""

import contextlib
import threading
from collections.abc import Iterator

from ambit_replay.formats.budget import Budget
from ambit_replay.oracles.answer import Answer, LeftMachine
from ambit_replay.sandbox.base import Machine, Mount
from ambit_replay.sandbox.case_setup import CaseSetup, limits_of
from ambit_replay.store.trees.archives import archive_entries


def restored_machine(stage: CaseSetup, answer: Answer) -> contextlib.AbstractContextManager[Machine]:
    """Open a machine that has an answer's files, and nothing running."""
    workspace = answer.products.workspace
    mounts = [
        Mount(
            "/workspace",
            stage.base,
            writable=True,
            changes=lambda: archive_entries(workspace, answer.blobs, "The run's workspace", touched=True),
        ),
        Mount("/input", stage.input),
    ]
    return contextlib.closing(
        stage.open_machine(mounts, changes=lambda: answer.machine_changes(touched=True))
    )


@contextlib.contextmanager
def left_machine(
    stage: CaseSetup, answer: Answer, budget: Budget, stop: threading.Event | None
) -> Iterator[LeftMachine]:
    """Open a machine as an answer left it.

    An answer that no run made, such as doing nothing, leaves the case's own processes running.
    """
    if answer.open_machine:
        with answer.open_machine(stage) as left:
            yield left
        return
    with restored_machine(stage, answer) as machine:
        if stage.processes:
            stage.start_processes(machine, limits_of(budget), stop)
        yield LeftMachine(machine, answer)
