"""Source releases on the Python package index, as trees."""

from collections.abc import Iterator
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name, canonicalize_version

from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.pip.index import project_files, wanted_file
from ambit_replay.environments.rootfs.archives import ForeignArchive, chunks_of
from ambit_replay.environments.rootfs.tree_builder import Link, TreeBuilder
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.environment import SourceRelease
from ambit_replay.store.trees.entries import Entry, printable_path

MAX_RELEASE_BYTES = 4 * 2**30
MAX_RELEASE_ENTRIES = 500_000
_VERSIONS_SHOWN = 8


def find_source_release(name: str, version: str) -> SourceRelease:
    """Ask the index for a version's source archive. Of several, a `.tar.gz` is taken."""
    try:
        project = canonicalize_name(name, validate=True)
    except InvalidName:
        raise InputError(f"{name!r} is not the name of a Python project.") from None
    files = project_files(project)
    if not files:
        raise InputError(f"The Python package index has no project named {name}.", "Check the spelling.")
    sources = [file for file in files if file.package_type == "sdist" and file.version]
    wanted = canonicalize_version(version)
    matches = [file for file in sources if canonicalize_version(file.version or "") == wanted]
    if not matches:
        latest = list(dict.fromkeys(file.version or "" for file in sources))[-_VERSIONS_SHOWN:]
        raise InputError(
            f"The Python package index has no source release of {name} {version}.",
            f"Versions that have one include {', '.join(latest)}." if latest else "Use its repository.",
        )
    file = min(matches, key=lambda file: (not file.filename.endswith(".tar.gz"), file.filename))
    if file.upload_time is None or "sha256" not in file.digests:
        raise MachineError(
            f"The index does not give the hash and upload time of {file.filename}.",
            "Use an index that serves the JSON simple API, version 1.1 or later.",
        )
    listed = {"filename": file.filename, "sha256": file.digests["sha256"], "uploaded": file.upload_time}
    return SourceRelease.from_json(
        {"name": project, "version": file.version, **listed}, f"The index's entry for {name}"
    )


def unpack_source_release(release: SourceRelease, cache: Path, *, offline: bool = False) -> Iterator[Entry]:
    """The release's files in a tree's order, without the folder that holds them all."""
    downloads = Downloads(cache, offline=offline)
    downloads.fetch([wanted_file(release, MAX_RELEASE_BYTES)])
    with TreeBuilder(cache / "scratch") as builder, downloads.path(release.sha256).open("rb") as file:
        archive = ForeignArchive(
            builder, release.filename, max_bytes=MAX_RELEASE_BYTES, max_entries=MAX_RELEASE_ENTRIES
        )
        is_zip = release.filename.endswith(".zip")
        members = archive.zip_members(file) if is_zip else archive.tar_members(chunks_of(file))
        nodes = archive.without_hard_links(members)
        links = {path for path, node in nodes.items() if isinstance(node, Link)}
        for path, node in nodes.items():
            if link := links and _link_above(path, links):
                raise archive.refused(f"it writes through the link {printable_path(link)!r}")
            builder.put(path, node)
        top = list(builder.listing(b"").items())
        yield from builder.entries(top[0][0] if len(top) == 1 and isinstance(top[0][1], dict) else b"")


def _link_above(path: bytes, links: set[bytes]) -> bytes:
    while (path := path.rpartition(b"/")[0]) and path not in links:
        pass
    return path
