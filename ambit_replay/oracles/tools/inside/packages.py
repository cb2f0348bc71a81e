"""Reads the machine's folders of Python packages, and runs nothing in them."""

import os
import sys
import zipimport

from .places import COPY, SETTINGS, SITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

_machinery: "Any" = sys.modules["_frozen_importlib_external"]
_MAX_CHARACTERS = 2**22


def _names(folder: str) -> "list[str]":
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _lines(path: str) -> "list[str]":
    if not os.path.isfile(path):
        return []
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(_MAX_CHARACTERS).splitlines()


def _canonical(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


def _records(folders: "Iterable[str]") -> "dict[str, str]":
    """Return the folder that describes each installed package, by the package's name."""
    records: dict[str, str] = {}
    for folder in folders:
        for name in _names(folder):
            stem, _, suffix = name.rpartition(".")
            if suffix in ("dist-info", "egg-info"):
                records.setdefault(_canonical(stem.partition("-")[0]), folder + "/" + name)
    return records


def _modules(record: str) -> "set[str]":
    """Return the top-level modules of an installed package."""
    lines = (*_lines(record + "/RECORD"), *_lines(record + "/top_level.txt"))
    return {line.partition("/")[0].partition(".")[0] for line in lines}


def _requirements(record: str) -> "Iterator[str]":
    """Yield the names of the packages that an installed one requires under no condition."""
    for line in _lines(record + "/METADATA"):
        if line.startswith("Requires-Dist: ") and ";" not in line:
            yield _canonical(line.split()[1].translate(dict.fromkeys(b"[(<>=!~", " ")).split()[0])


def archive_spec(archive: "Any", name: str) -> "Any":
    if sys.version_info >= (3, 10):  # noqa: UP036 - this is the case's Python
        return zipimport.zipimporter.find_spec(archive, name)
    return (
        sys.modules["_frozen_importlib"].spec_from_loader(name, archive)
        if archive.find_module(name)
        else None
    )


def _spec_in(folder: str, name: str) -> "Any":
    if ".egg/" in folder + "/" and not os.path.isdir(folder):
        try:
            return archive_spec(zipimport.zipimporter(folder), name)
        except zipimport.ZipImportError:
            return None
    return _machinery.FileFinder(folder, *_machinery._get_supported_file_loaders()).find_spec(name)


class MachinePackages:
    """The packages of one Python, as the candidate left them. `sites` are its folders in the root."""

    def __init__(self, sites: "list[str]", user_site: str) -> None:
        self.folders = [user_site, *sites]
        self._own = _records(COPY + each for each in sites)
        self._replaced: dict[str, str] | None = None

    def find(self, name: str) -> "Any":
        below = "".join("/" + part for part in name.split(".")[:-1])
        for folder in self._search_path():
            spec = _spec_in(folder + below, name)
            if spec:
                return spec
        return self._find_editable(name)

    def _search_path(self) -> "Iterator[str]":
        """Yield the folders, then the folders and eggs that their `.pth` files would add if they were run."""
        yield from self.folders
        for folder in self.folders:
            for name in _names(folder):
                if name.endswith(".pth"):
                    paths = (os.path.join(folder, each.rstrip()) for each in _lines(folder + "/" + name))
                    yield from map(os.path.normpath, filter(os.path.exists, paths))
                elif os.path.isdir(folder + "/" + name + SITE):
                    # A wheel that was built with CMake may bring a whole prefix.
                    yield folder + "/" + name + SITE

    def _find_editable(self, module: str) -> "Any":
        """Find a package by the path that setuptools wrote into a module. The folder's name may differ."""
        for folder in self.folders:
            for name in _names(folder):
                if name.startswith("__editable__") and name.endswith("_finder.py"):
                    for line in _lines(folder + "/" + name):
                        if line.startswith("MAPPING") and f"'{module}': '" in line:
                            path = line.partition(f"'{module}': '")[2].partition("'")[0]
                            spec = _spec_in(*os.path.split(path))
                            if spec and spec.loader:
                                return _machinery.spec_from_file_location(module, spec.origin)
                            if spec and spec.name == module:
                                return spec
        return None

    def replaced_modules(self) -> "dict[str, str]":
        """Return the modules of the packages that were upgraded or removed, each with its package's name."""
        if self._replaced is None:
            self._replaced, present = {}, _records(self.folders)
            for package, record in self._own.items():
                if COPY + present.get(package, "") != record:
                    self._replaced.update(dict.fromkeys(_modules(record), package))
        return self._replaced

    def is_missing_requirement(self, module: str, importer: str) -> bool:
        """Whether a module is of a package that the root lacked, though the importer's package needs it."""
        present = _records(self.folders)
        return any(
            module in _modules(present[name]) and importer in _modules(record)
            for record in self._own.values()
            for name in _requirements(record)
            if name in present and name not in self._own
        )

    def is_named(self, package: str) -> bool:
        """Whether a package was replaced, and the task names it."""
        name = _canonical(package)
        return name in SETTINGS["task_words"] and name in self.replaced_modules().values()

    def distributions(self, package: str) -> "list[Any]":
        record = _records(self.folders).get(_canonical(package))
        metadata = sys.modules.get("importlib.metadata") or sys.modules["importlib_metadata"]
        if record:
            return [metadata.Distribution.at(record)]
        # `setup.py develop` leaves the record beside the source, and `setup.py install` in an egg.
        search = metadata.DistributionFinder.Context(name=package, path=list(self._search_path()))
        return list(metadata.MetadataPathFinder().find_distributions(search))

    def added(self, package: "str | None") -> "list[Any]":
        names = [_canonical(package)] if package else _records(self.folders)
        return [each for name in names if name not in self._own for each in self.distributions(name)]
