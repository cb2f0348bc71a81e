"""Installs conda packages into a tree that is being built.

A lock must give the same bytes years later, so the rules are written here and not left to an installer
whose output may change with its version. No script of a package is run.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from ambit_replay.environments.conda.recompress import open_quickest
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.rootfs.archives import ForeignArchive, Member, chunks_of, open_zip
from ambit_replay.environments.rootfs.python import Python, console_script, find_python
from ambit_replay.environments.rootfs.tree_builder import File, Node, TreeBuilder
from ambit_replay.errors import InputError
from ambit_replay.formats.environment import CondaPackage

_MAX_BYTES, _MAX_ENTRIES = 16 * 2**30, 1_000_000
_OLDEST_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
_METADATA = (b"info/index.json", b"info/paths.json", b"info/link.json", b"info/has_prefix")


def install_packages(
    builder: TreeBuilder, packages: Sequence[CondaPackage], prefix: bytes, store: Downloads
) -> None:
    """Install packages at `prefix`. Python goes first, and then a later name wins a shared path."""
    python = find_python(packages, prefix)
    for package in sorted(packages, key=lambda package: (package.name != "python", package.name)):
        install_package(builder, package, store.path(package.sha256), prefix, python)


def install_package(
    builder: TreeBuilder,
    package: CondaPackage,
    file: Path,
    prefix: bytes,
    python: Python | None = None,
    *,
    kept: re.Pattern[bytes] | None = None,
) -> None:
    """Install one package, or only those of its files that `kept` matches."""

    def is_wanted(path: bytes) -> bool:
        return _is_installed(path) and (kept is None or path in _METADATA or bool(kept.fullmatch(path)))

    files = read_package(builder, package, file, is_wanted)
    try:
        files = _as_installed(builder, files, prefix, python)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"{package.filename} cannot be installed: its metadata is malformed ({error!r:.200}).",
            "Ask for another version of it in packages.",
        ) from None
    for path, node in files.items():
        if isinstance(node, dict):
            builder.make_folder(prefix + b"/" + path)
        else:
            builder.put(prefix + b"/" + path, node)


def _as_installed(
    builder: TreeBuilder, files: dict[bytes, Node], prefix: bytes, python: Python | None
) -> dict[bytes, Node]:
    info = {name: _text(builder, files.pop(name, None)) for name in _METADATA}
    for path, placeholder, is_binary in _placeholders(info):
        if isinstance(file := files.get(path), File):
            content = _relocated(builder.read(file), placeholder, b"/" + prefix, is_binary=is_binary)
            files[path] = builder.store((content,), executable=file.executable)
            _drop_bytecode(files, path)
    if python and json.loads(info[b"info/index.json"] or "{}").get("noarch") == "python":
        files = _placed_for(python, files)
        files |= _entry_points(builder, python, json.loads(info[b"info/link.json"] or "{}"))
    return files


def read_package(
    builder: TreeBuilder, package: CondaPackage, file: Path, wanted: Callable[[bytes], bool]
) -> dict[bytes, Node]:
    """Read the files of one conda package."""
    archive = ForeignArchive(builder, package.filename, max_bytes=_MAX_BYTES, max_entries=_MAX_ENTRIES)
    is_tar = package.filename.endswith(".tar.bz2")
    with open_quickest(file) if is_tar else file.open("rb") as stream, archive.refusing_damage():
        if is_tar:
            return archive.without_hard_links(archive.tar_members(chunks_of(stream), wanted))
        with open_zip(stream) as outer:

            def members(name: str) -> Iterator[Member]:
                with outer.open(name) as inner:
                    yield from archive.tar_members(chunks_of(inner), wanted)

            tars = sorted(name for name in outer.namelist() if name.endswith(".tar.zst"))
            return archive.without_hard_links(chain.from_iterable(map(members, tars)))


def _is_installed(path: bytes) -> bool:
    if path.partition(b"/")[0] == b"info":
        return path in _METADATA
    # The C library's package has 200 MB of this, which no program reads.
    return not path.endswith(b"/locale/locale-archive.tmpl")


def _text(builder: TreeBuilder, node: Node | None) -> str:
    return builder.read(node).decode(errors="replace") if isinstance(node, File) else ""


def _placeholders(info: dict[bytes, str]) -> Iterator[tuple[bytes, bytes, bool]]:
    """Each file that names the folder it was built in, that name, and whether the file is binary."""
    if info[b"info/paths.json"]:
        for item in json.loads(info[b"info/paths.json"])["paths"]:
            if placeholder := item.get("prefix_placeholder"):
                yield item["_path"].encode(), placeholder.encode(), item.get("file_mode") == "binary"
        return
    for words in filter(None, map(shlex.split, info[b"info/has_prefix"].splitlines())):
        placeholder, mode, path = words if len(words) == 3 else (_OLDEST_PLACEHOLDER, "text", words[0])
        yield path.encode(), placeholder.encode(), mode == "binary"


def _relocated(content: bytes, placeholder: bytes, prefix: bytes, *, is_binary: bool) -> bytes:
    if not is_binary:
        return content.replace(placeholder, prefix)
    # Each C string is padded to its old length, so that no offset moves.
    return re.sub(
        re.escape(placeholder) + rb"[^\0]*",
        lambda found: found[0].replace(placeholder, prefix).ljust(len(found[0]), b"\0"),
        content,
    )


def _drop_bytecode(files: dict[bytes, Node], source: bytes) -> None:
    if source.endswith(b".py"):
        folder, _, name = source.rpartition(b"/")
        stem = folder + b"/__pycache__/" + name.removesuffix(b"py")
        for path in [path for path in files if path.startswith(stem) or path == source + b"c"]:
            del files[path]


def _placed_for(python: Python, files: dict[bytes, Node]) -> dict[bytes, Node]:
    homes = {b"site-packages": python.site_packages, b"python-scripts": b"bin"}
    placed = {}
    for path, node in files.items():
        top, slash, rest = path.partition(b"/")
        placed[homes.get(top, top) + slash + rest] = node
    return placed


def _entry_points(builder: TreeBuilder, python: Python, link: Any) -> dict[bytes, Node]:
    scripts: dict[bytes, Node] = {}
    for line in link.get("noarch", {}).get("entry_points") or ():
        if found := re.match(r"\s*(\w[\w.+-]*)\s*=\s*([\w.]+)\s*:\s*([\w.]+)", line):
            script = console_script(python, found[2], found[3])
            scripts[b"bin/" + found[1].encode()] = builder.store((script,), executable=True)
    return scripts
