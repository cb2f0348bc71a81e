"""Which worker gets the next attempt."""

import contextlib
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ambit_replay.runs.ray.nodes import LOOK_SECONDS, Node
from ambit_replay.runtime import JobInterrupted


class NodePool:
    """Assigns attempts to workers.

    Threads share it. No worker is given more attempts at once than its capacity.
    """

    def __init__(self, nodes: Sequence[Node], stop: threading.Event) -> None:
        self._nodes = nodes
        self._stop = stop
        self._busy: Counter[Node] = Counter()
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def place(self, never: Collection[Node], rather_not: Node | None) -> Iterator[Node | None]:
        """Waits for room on the least busy worker. None if there is no worker left to wait for."""
        node = self._take(never, rather_not)
        try:
            yield node
        finally:
            if node:
                with self._changed:
                    self._busy[node] -= 1
                    self._changed.notify_all()

    def _take(self, never: Collection[Node], rather_not: Node | None) -> Node | None:
        with self._changed:
            while not self._stop.is_set():
                left = [node for node in self._nodes if not node.lost and node not in never]
                if not left:
                    return None
                wanted = [node for node in left if node is not rather_not] or left
                node = min(wanted, key=lambda each: self._busy[each] / each.capacity)
                if self._busy[node] < node.capacity:
                    self._busy[node] += 1
                    return node
                self._changed.wait(LOOK_SECONDS)
        raise JobInterrupted
