"""How far a plan has come: a bar in a terminal, and an occasional line in a log."""

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ambit_replay.cli import output

if TYPE_CHECKING:
    from ambit_replay.options import Progress


_SECONDS_BETWEEN_LINES = 10


def progress_bar(stack: contextlib.ExitStack) -> Callable[["Progress"], None]:
    """Return a callback that draws a progress bar."""
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), "{task.description}")
    bar = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)

    def show(progress: "Progress") -> None:
        if not bar.tasks:
            stack.enter_context(bar)
            bar.add_task("")
        bar.update(
            bar.task_ids[0], completed=progress.done, total=progress.total, description=_describe(progress)
        )

    return show


def progress_lines() -> Callable[["Progress"], None]:
    """Return a callback that prints an occasional line of progress."""
    last, last_done = time.monotonic(), 0

    def show(progress: "Progress") -> None:
        nonlocal last, last_done
        now = time.monotonic()
        if progress.done > last_done and now - last >= _SECONDS_BETWEEN_LINES:
            # The pace since the last line, as a resumed plan counts its earlier runs in no time.
            left = (now - last) / (progress.done - last_done) * (progress.total - progress.done)
            last, last_done = now, progress.done
            output.notice(
                f"{progress.done} of {progress.total} runs: {_describe(progress)}; about {left:.0f} s left"
            )

    return show


def _describe(progress: "Progress") -> str:
    counts = [f"{number} {state.rpartition('_')[2]}" for state, number in sorted(progress.counts.items())]
    return ", ".join(counts if progress.cost is None else [*counts, f"cost {progress.cost:.4g}"])
