"""Path patterns, as case.toml writes them."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterable


class Patterns:
    """Matches paths against patterns.

    Without a slash, a pattern matches a name at any depth; with one, a path from the top.

    A pattern that matches a folder matches all that is in it.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        trimmed = [pattern.rstrip("/") for pattern in patterns]
        self._names = _compile(tuple(pattern for pattern in trimmed if "/" not in pattern))
        self._paths = _compile(
            tuple(re.sub(r"^(/workspace/|\./|/)", "", pattern) for pattern in trimmed if "/" in pattern)
        )

    def __bool__(self) -> bool:
        return bool(self._names or self._paths)

    def match(self, path: bytes) -> bool:
        text = os.fsdecode(path)
        while text:
            parent, _, name = text.rpartition("/")
            if (self._names and self._names.match(name)) or (self._paths and self._paths.match(text)):
                return True
            text = parent
        return False


@functools.lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> re.Pattern[str] | None:
    # `**/` also stands for no folder at all.
    variants = sorted({each for pattern in patterns for each in (pattern, pattern.replace("**/", ""))})
    return re.compile("|".join(map(fnmatch.translate, variants))) if variants else None
