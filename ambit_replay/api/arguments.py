"""The types in which the API's functions accept paths."""

import os
from collections.abc import Iterable
from pathlib import Path

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def path_list(paths: Paths) -> list[Path]:
    """Return one path, or several, as a list of paths."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
