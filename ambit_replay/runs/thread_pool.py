"""Doing many pieces of work at once, and ending them all when one fails or the user interrupts."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from ambit_replay.runtime import JobInterrupted, Runtime

T = TypeVar("T")
R = TypeVar("R")


def for_each(
    items: Iterable[T], work: Callable[[T], None], runtime: Runtime, jobs: int | None = None
) -> None:
    """Call `work` on every item, on a pool of threads.

    Items are taken as workers come free, so a long plan is never held in memory.
    """
    pending, turn = iter(items), threading.Lock()
    failures: list[BaseException] = []

    def worker(finished: threading.Event) -> None:
        try:
            while not runtime.stop.is_set():
                with turn:
                    item = next(pending)
                work(item)
        except (StopIteration, JobInterrupted):
            pass
        except BaseException as failure:  # noqa: BLE001
            failures.append(failure)
            runtime.interrupt()
        finally:
            finished.set()

    # Events and not `join`: a join that a signal interrupts takes its thread for dead.
    started: list[threading.Event] = []
    try:
        for _ in range(jobs or runtime.jobs):
            finished = threading.Event()
            threading.Thread(target=worker, args=(finished,), daemon=True).start()
            started.append(finished)
        for finished in started:
            finished.wait()
    except BaseException:
        runtime.interrupt()
        for finished in started:
            finished.wait()
        raise
    if failures:
        raise failures[0]
    if runtime.stop.is_set():
        raise JobInterrupted


def map_each(items: Iterable[T], work: Callable[[T], R], runtime: Runtime) -> list[R]:
    """Call `work` on every item, on a pool of threads, and return the results."""
    results: dict[int, R] = {}
    for_each(enumerate(items), lambda pair: results.update({pair[0]: work(pair[1])}), runtime)
    return [results[index] for index in range(len(results))]
