"""Installs a wheel into a tree that is being built.

`installer` reads the wheel. Every byte that installing adds is written here, so that it cannot change
with that library's version.
"""

import base64
import configparser
import csv
import hashlib
import io
import re
import warnings
from collections.abc import Iterable
from os import PathLike, fspath
from typing import IO, BinaryIO

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import InvalidRecordEntry, RecordEntry
from installer.sources import WheelFile
from installer.utils import Scheme

from ambit_replay.environments.rootfs.archives import DAMAGE, chunks_of, open_zip
from ambit_replay.environments.rootfs.python import Python, console_script
from ambit_replay.environments.rootfs.tree_builder import File, TreeBuilder
from ambit_replay.errors import InputError

_MAX_BYTES, _MAX_ENTRIES = 16 * 2**30, 1_000_000


def install_wheel(builder: TreeBuilder, python: Python, filename: str, file: IO[bytes]) -> None:
    try:
        with open_zip(file) as archive, warnings.catch_warnings(action="ignore"):
            members = archive.infolist()
            if len(members) > _MAX_ENTRIES or sum(member.file_size for member in members) > _MAX_BYTES:
                raise ValueError(f"it is past the limit of {_MAX_BYTES} bytes or {_MAX_ENTRIES} entries")
            archive.filename = filename
            source = WheelFile(archive)
            installer.install(source, _Destination(builder, python, source.distribution), {})
    except (
        *DAMAGE,
        AssertionError,
        KeyError,
        InstallerError,
        InvalidRecordEntry,
        configparser.Error,
        csv.Error,
    ) as error:
        raise InputError(
            f"The wheel {filename} cannot be installed: {error}.", "Ask for another version of it in pip."
        ) from None


class _Destination(WheelDestination):
    def __init__(self, builder: TreeBuilder, python: Python, distribution: str) -> None:
        self._builder = builder
        self._python = python
        self._homes = {
            "purelib": python.site_packages,
            "platlib": python.site_packages,
            "scripts": b"bin",
            "headers": b"include/python%d.%d/%s" % (*python.version, distribution.encode()),
            "data": b"",
        }
        self._written: dict[bytes, File] = {}

    def write_script(self, name: str, module: str, attr: str, section: object) -> RecordEntry:
        script = io.BytesIO(console_script(self._python, module, attr))
        return self.write_file(Scheme("scripts"), name, script, True)

    def write_file(
        self, scheme: Scheme, path: "str | PathLike[str]", stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        name = fspath(path)
        if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
            raise ValueError(f"the path {name!r} is not a plain relative one")
        chunks: Iterable[bytes] = chunks_of(stream)
        if scheme == "scripts":
            chunks = (re.sub(rb"\A#!pythonw?\S*", b"#!" + self._python.program, stream.read()),)
        if "__pycache__" not in name.split("/"):
            place = (self._homes[scheme] + b"/" + name.encode()).lstrip(b"/")
            self._written[place] = self._builder.store(
                chunks, executable=is_executable or scheme == "scripts"
            )
            self._put(place, self._written[place])
        return RecordEntry(name, None, None)

    def _put(self, place: bytes, file: File) -> None:
        path = self._python.prefix + b"/" + place
        if path.endswith(b".py") and self._builder.get(path) is not None:
            # The bytecode of what this replaces would be used unchecked.
            self._builder.remove(path.rpartition(b"/")[0] + b"/__pycache__")
        self._builder.put(path, file)

    def finalize_installation(self, scheme: Scheme, record_file_path: str, records: object) -> None:
        site = self._python.site_packages + b"/"
        text = io.StringIO()
        rows = csv.writer(text, lineterminator="\n")
        for place, file in sorted(self._written.items()):
            name = place.removeprefix(site) if place.startswith(site) else b"../../../" + place
            hasher = hashlib.sha256()
            for chunk in self._builder.chunks(file):
                hasher.update(chunk)
            encoded = base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("=")
            rows.writerow((name.decode(), f"sha256={encoded}", file.size))
        rows.writerow((record_file_path, "", ""))
        self._put(site + record_file_path.encode(), self._builder.store((text.getvalue().encode(),)))
