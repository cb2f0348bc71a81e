"""The lists of paths that `include` and `allow_secrets` hold."""

import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_listed(path: str, patterns: Iterable[str]) -> bool:
    """Say whether a pattern names a path or a folder above it, exactly or with shell wildcards."""
    return any(
        f"{path}/".startswith(f"{pattern}/")
        or fnmatchcase(path, pattern)
        or fnmatchcase(path, f"{pattern}/*")
        for pattern in map(posixpath.normpath, patterns)
    )


def leads_to_listed(folder: str, patterns: Iterable[str]) -> bool:
    """Say whether a pattern names something inside a folder."""
    return any(posixpath.normpath(pattern).startswith(f"{folder}/") for pattern in patterns)
