"""What an environment's Python needs of the files around it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.environments.rootfs.tree_builder import File, TreeBuilder
from ambit_replay.formats.environment import CondaPackage
from ambit_replay.store.trees.entries import TREE_MTIME, Entry, Kind, file_entry, walk

# Bytecode from Python 3.7 on has a flags word. Python 2 numbered its formats from 20121 up.
_MAGIC_WITH_FLAGS = range(3392, 20000)
_MAX_BYTECODE = 64 * 2**20
_UNCHECKED_HASH = (1).to_bytes(4, "little") + bytes(8)


@dataclass(frozen=True)
class Python:
    """The Python that an environment has."""

    prefix: bytes
    release: str
    free_threaded: bool

    @property
    def version(self) -> tuple[int, int]:
        major, minor = re.findall(r"\d+", f"{self.release}.0.0")[:2]
        return int(major), int(minor)

    @property
    def program(self) -> bytes:
        return b"/%s/bin/python" % self.prefix

    @property
    def site_packages(self) -> bytes:
        """The path of site-packages, relative to the prefix."""
        return b"lib/python%d.%d%s/site-packages" % (*self.version, b"t" if self.free_threaded else b"")


def find_python(packages: Sequence[CondaPackage], prefix: bytes) -> Python | None:
    for package in packages:
        if package.name == "python":
            return Python(prefix, package.version, bool(re.search(r"_cp\d+t\.", package.filename)))
    return None


def console_script(python: Python, module: str, function: str) -> bytes:
    """Write the script that starts a package's entry point."""
    body = (
        f"import sys\n\nfrom {module} import {function.partition('.')[0]}\n\n"
        f'if __name__ == "__main__":\n    sys.exit({function}())\n'
    )
    return b"#!%s\n%s" % (python.program, body.encode())


def keep_bytecode_valid(builder: TreeBuilder, prefix: bytes) -> None:
    """Mark packages' bytecode as needing no check, since it names file times that a tree does not keep."""
    for path, content, _ in _dated_bytecode(builder, prefix):
        builder.write(path, content[:4] + _UNCHECKED_HASH + content[16:])


def redate_bytecode(builder: TreeBuilder) -> None:
    """Give an image's valid bytecode the time of a tree. It is still checked: a job may edit a copy."""
    for path, content, source in _dated_bytecode(builder, b""):
        if int.from_bytes(content[8:12], "little") == source.modified:
            builder.write(path, content[:8] + TREE_MTIME.to_bytes(4, "little") + content[12:])


def checked_bytecode(root: Path) -> Iterator[Entry]:
    """Yield the changes that make a root's unchecked bytecode go by the time and size of its source."""
    sizes = {entry.path: entry.size for entry in walk(root) if entry.path.endswith(b".py")}
    for entry in walk(root):
        folder, found, name = entry.path.rpartition(b"/__pycache__/")
        size = sizes.get(b"%s/%s.py" % (folder, name.partition(b".")[0])) if found else None
        if size is not None and entry.kind is Kind.FILE and max(size, entry.size) < _MAX_BYTECODE:
            content = b"".join(entry.chunks)
            has_flags = int.from_bytes(content[:2], "little") in _MAGIC_WITH_FLAGS
            if has_flags and content[4:8] == _UNCHECKED_HASH[:4]:
                dated = b"".join(each.to_bytes(4, "little") for each in (0, TREE_MTIME, size))
                yield file_entry(entry.path, content[:4] + dated + content[16:])


def _dated_bytecode(builder: TreeBuilder, prefix: bytes) -> Iterator[tuple[bytes, bytes, File]]:
    """The path, content and source of each file that goes by time, if its source has the right size."""
    # Listed first, since the caller changes the tree.
    for path, node in [each for each in builder.nodes(prefix) if isinstance(each[1], File)]:
        folder, found, name = path.rpartition(b"/__pycache__/")
        if not (found and name.endswith(b".pyc") and isinstance(node, File) and node.size < _MAX_BYTECODE):
            continue
        source = builder.get(b"%s/%s/%s.py" % (prefix, folder, name.partition(b".")[0]))
        content = builder.read(node)
        magic, flags, size = content[:2], content[4:8], content[12:16]
        if (
            isinstance(source, File)
            and int.from_bytes(magic, "little") in _MAGIC_WITH_FLAGS
            and not any(flags)
            and int.from_bytes(size, "little") == source.size
        ):
            yield prefix + b"/" + path, content, source
