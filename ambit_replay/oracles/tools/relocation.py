"""Copies the oracle's tools out of the unchanged root, so that they load nothing from the machine."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ambit_replay.environments.rootfs.tree_builder import Link, TreeBuilder
from ambit_replay.oracles.tools import elf
from ambit_replay.oracles.tools.root import prefix_of
from ambit_replay.oracles.tools.selection import COPY, HOME, TOOL_NAME, Python, Selection
from ambit_replay.store.trees.entries import Entry, Kind, walk

# Cached copies are kept under this number, so raise it whenever a rule here changes.
LAYOUT = 5
# A larger file is copied as it is.
MAX_EDITED_BYTES = 2**30
# No job shares its /dev, so a path that starts there leads to no file of the candidate's.
_NOWHERE = b"/dev/"
_MOVED = COPY + b"/"
_CACHE, _NAME_SERVICES = b"/etc/ld.so.cache", b"/etc/nsswitch.conf"
_DATABASES = b"passwd group shadow hosts networks protocols services ethers rpc netgroup initgroups".split()
_PROFILES = (b"/etc/profile", b"/etc/bash.bashrc", b"~/.bash_profile", b"~/.bash_login", b"~/.profile")
_OPENSSL_FOLDER = re.compile(rb'DIR: "(/[^"\0]+)"\0')
_SHARED_PREFIXES = (b"", b"/usr", b"/usr/local", b"/opt/env", b"/opt/oracle")
_SYSTEM_FOLDERS = [
    top + each
    for each in (b"/lib/x86_64-linux-gnu", b"/lib/aarch64-linux-gnu", b"/lib64", b"/lib")
    for top in (b"", b"/usr")
]
# What the C library opens for itself, and what a wheel may expect of any system.
_USUAL_LIBRARIES = (
    b"libc.so.6 libdl.so.2 libgcc_s.so.1 libm.so.6 libnss_files.so.2 libpthread.so.0 libresolv.so.2 "
    b"librt.so.1 libstdc++.so.6 libutil.so.1 libz.so.1"
).split()
_WHEELS = b"/usr/share/python-wheels"
_PYTEST_FILE = re.compile(rb"conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg")
_START_PYTHON = (
    b'import sys; sys.path.append("%s/startup"); __import__("_ambit_tools.startup").startup.start()\n' % HOME
)


class Relocation:
    """Fills a tree that is to be mounted at `COPY`. Each file has the path there that it has in the root."""

    def __init__(self, selection: Selection, library_path: Sequence[bytes], builder: TreeBuilder) -> None:
        self._selection, self._root, self._builder = selection, selection.root, builder
        self._folders = [*library_path, *self._configured_folders(), *_SYSTEM_FOLDERS]
        self._programs = set(map(self._root.resolve, selection.paths))
        self._taken: set[bytes] = set()
        self._libraries: dict[bytes, bytes] = {}
        self._loaders: list[bytes] = []
        self._machine = 0

    def fill(self) -> None:
        for python in self._selection.environments:
            self._take_python(python)
        for path in list(self._selection.paths):
            self._take_program(path)
        for name in _USUAL_LIBRARIES:
            self._take_library(name, ())
        if self._take(b"/usr/lib/locale", ()):
            self._builder.put(b"locale", Link(b"usr/lib/locale"))
        self._builder.write(_CACHE[len(_MOVED) :], elf.loader_cache(self._libraries, self._machine))
        self._builder.write(
            _NAME_SERVICES[len(_MOVED) :], b"".join(b"%s: files\n" % each for each in _DATABASES)
        )
        # musl's loader looks for this list above its own folder.
        folders = b"\n".join(dict.fromkeys(map(posixpath.dirname, self._libraries.values())))
        for name in (b"x86_64", b"aarch64"):
            self._builder.write(b"etc/ld-musl-%s.path" % name, folders)
        if self._selection.environments:
            self._take_pytest_files()

    def _configured_folders(self) -> Iterator[bytes]:
        names = [b"/etc/ld.so.conf.d/" + name for name in self._root.names(b"/etc/ld.so.conf.d")]
        for path in (*names, b"/etc/ld.so.conf"):
            yield from re.findall(rb"(?m)^/\S+", self._root.text(path))

    def _take_program(self, path: bytes) -> None:
        program = self._take(path, ())
        entry = self._root.file(path)
        if program and entry and not TOOL_NAME.fullmatch(posixpath.basename(path)):
            prefix, is_binary = prefix_of(program), next(iter(entry.chunks), b"").startswith(elf.MAGIC)
            # A program with a folder of its own, such as Go or Java, finds its other files beside itself.
            if is_binary and program.startswith(prefix + b"/bin/") and prefix not in _SHARED_PREFIXES:
                self._take(prefix, ())

    def _take_python(self, python: Python) -> None:
        self._take(python.program, ())
        inherited = [prefix_of(python.program) + b"/lib"] if prefix_of(python.program) != b"/usr" else []
        for folder in (python.library, *python.sites, _WHEELS):
            self._take(folder, inherited)
        # Tests may build an extension. The compiler is the machine's, so its headers may be too.
        headers = prefix_of(python.program) + b"/include"
        if self._builder.get(headers) is None:
            self._builder.put(headers, Link(headers))
        # Red Hat's keeps its extensions apart.
        self._take(python.library.replace(b"/lib/", b"/lib64/"), inherited)
        if self._builder.get(posixpath.dirname(python.program) + b"/python3") is None:
            self._builder.put(posixpath.dirname(python.program) + b"/python3", Link(COPY + python.program))
        path = python.library + b"/sitecustomize.py"
        self._rewrite(path, _START_PYTHON + self._root.text(path))
        for name in (*self._root.names(python.library), b"ensurepip/__init__.py"):
            if name.startswith((b"_sysconfigdata", b"ensurepip/")):
                text = self._root.text(python.library + b"/" + name)
                if _WHEELS in text:
                    self._rewrite(python.library + b"/" + name, text.replace(_WHEELS, COPY + _WHEELS))

    def _rewrite(self, module: bytes, source: bytes) -> None:
        self._builder.write(module, source)
        folder, _, name = module.rpartition(b"/")
        for cached in list(self._builder.listing(folder + b"/__pycache__")):
            if cached.startswith(name.removesuffix(b"py")):
                self._builder.remove(b"%s/__pycache__/%s" % (folder, cached))

    def _take_pytest_files(self) -> None:
        """Copy the root's own settings for pytest, which is given these in place of the machine's."""
        for entry in walk(self._root.tree.folder, skip=lambda path: b"/" + path in self._taken):
            if _PYTEST_FILE.fullmatch(posixpath.basename(entry.path)):
                self._take(b"/" + entry.path, ())

    def _take(self, path: bytes, inherited: Sequence[bytes]) -> bytes | None:
        """Copy a file or a folder, the links to it, and all that it loads. Return its real path."""
        resolved = self._root.resolve(path)
        entry = self._root.entry(resolved) if resolved else None
        if resolved is None or entry is None:
            return None
        self._root.resolve(path, on_link=self._put_link)
        if entry.kind is not Kind.FOLDER:
            self._take_file(resolved, entry, inherited)
        elif resolved not in self._taken:
            self._taken.add(resolved)
            self._builder.make_folder(resolved)
            for each in self._root.below(resolved, skip=lambda below: resolved + b"/" + below in self._taken):
                self._take_entry(resolved + b"/" + each.path, each, inherited)
        return resolved

    def _take_entry(self, path: bytes, entry: Entry, inherited: Sequence[bytes]) -> None:
        if entry.kind is Kind.FOLDER:
            self._taken.add(path)
            self._builder.make_folder(path)
        elif entry.kind is not Kind.LINK:
            self._take_file(path, entry, inherited)
        elif entry.target.startswith(b"/workspace/"):
            self._builder.put(path, Link(entry.target))
        elif (target := self._root.resolve(path)) and not path.startswith(target + b"/"):
            self._take(path, inherited)

    def _put_link(self, path: bytes) -> None:
        if (target := self._root.resolve(path)) and self._builder.get(path) is None:
            self._builder.put(path, Link(posixpath.relpath(target, posixpath.dirname(path))))

    def _take_file(self, path: bytes, entry: Entry, inherited: Sequence[bytes]) -> None:
        if path in self._taken:
            return
        self._taken.add(path)
        is_executable = entry.kind is Kind.EXECUTABLE
        if entry.size > MAX_EDITED_BYTES:
            self._builder.put(path, self._builder.store(entry.chunks, executable=is_executable))
            return
        content = b"".join(entry.chunks)
        if content.startswith(elf.MAGIC):
            # What cannot be read here, the loader cannot load.
            with suppress(ValueError):
                file = elf.ElfFile(content)
                # The candidate could supply the missing library of a module that Python tries to import.
                if not self._relocate(path, file, inherited) and b"/lib-dynload/" in path:
                    return
                content = bytes(file.content)
        elif path in self._programs:
            content = self._selection.redirected(content)
        self._builder.write(path, content, executable=is_executable)

    def _relocate(self, path: bytes, file: elf.ElfFile, inherited: Sequence[bytes]) -> bool:
        """Point a file at the copy. Return whether the root has every library that it needs."""
        if loader := file.interpreter and self._take(file.interpreter, ()):
            if loader not in self._loaders:
                self._builder.put(b"ld/%d" % len(self._loaders), Link(b".." + loader))
                self._loaders.append(loader)
            file.set_interpreter(b"%s/ld/%d" % (COPY, self._loaders.index(loader)))
            self._machine = self._machine or file.machine
        origin = posixpath.dirname(path)
        own = [re.sub(rb"^\$\{?ORIGIN\}?", lambda _: origin, each) for each in file.search_path]
        folders = list(dict.fromkeys([*(each for each in own if each.startswith(b"/")), *inherited]))
        found = [self._take_library(name, folders) for name in file.needed]
        file.search_only_beside_itself()
        _redirect_settings(path, file)
        return all(found)

    def _take_library(self, name: bytes, own_folders: Sequence[bytes]) -> bool:
        for folder in (*own_folders, *self._folders):
            if self._root.file(path := folder + b"/" + name):
                self._take(path, own_folders)
                # A file that searches beside itself needs no index, so the system's library has the name.
                if folder in self._folders or name not in self._libraries:
                    self._libraries[name] = b"%s%s/%s" % (COPY, self._root.resolve(folder), name)
                return True
        return False


def _redirect_settings(path: bytes, file: elf.ElfFile) -> None:
    """Change the paths that are compiled into a file, and by which the machine could make it run code."""
    name = file.soname or posixpath.basename(path)
    if name.startswith(b"ld-linux"):
        file.overwrite(_CACHE, _MOVED)
        file.overwrite(b"/etc/ld.so.preload", _NOWHERE)
    elif name == b"libc.so.6":
        file.overwrite(_NAME_SERVICES, _MOVED)
        file.overwrite(b"/usr/share/locale", _NOWHERE)
        # These hold the locales, which can name a character set, and the modules that convert those.
        file.overwrite(b"/usr/lib64", COPY + b"/.")
        file.overwrite(b"/usr/lib", COPY)
    elif name in (b"bash", b"dash"):
        for profile in _PROFILES:
            file.overwrite(profile + b"\0", _NOWHERE)
    elif re.match(rb"(lib)?python3\.([6-9]|\d\d)", name):
        # Python would take `encodings` and `sitecustomize` from there. `inside` adds the folders later.
        file.overwrite(b"PYTHONPATH", b"AMBIT_")
        # The copy skips the user's packages whenever PATH is set. The machine's Python still needs them.
        file.overwrite(b"PYTHONNOUSERSITE\0", b"PATH\0")
    if b'OPENSSLDIR: "' in file.content:
        for folder in set(_OPENSSL_FOLDER.findall(file.content)):
            file.overwrite(folder + b"\0", _NOWHERE)
