"""What the fuzzer needs to know of a parser."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.store.files import remove_tree

Read = Callable[[bytes, Path], object]


@dataclass(frozen=True)
class Target:
    """`read` takes an input and the path of a folder that it may make. It may raise only `refusals`."""

    read: Read
    seeds: Callable[[], list[bytes]]
    refusals: tuple[type[Exception], ...]

    def accepts(self, data: bytes, folder: Path) -> bool:
        try:
            self.read(data, folder)
        except self.refusals:
            return False
        finally:
            remove_tree(folder)
        return True


def target(seeds: Callable[[], Iterable[bytes]], *refusals: type[Exception]) -> Callable[[Read], Target]:
    return lambda read: Target(read, functools.cache(lambda: list(seeds())), refusals)
