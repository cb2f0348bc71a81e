"""Trees, kits, git objects, and other people's archives."""

import hashlib
import io
import json
import tarfile
import zipfile
import zlib

import zstandard

from ambit_replay.authoring.leaks.files import FileReader
from ambit_replay.cases.git.objects import parse_commit, parse_tree
from ambit_replay.cases.git.pack import PackWriter, pack_object
from ambit_replay.distribution.kit import unpack_kit
from ambit_replay.environments.conda.install import install_packages
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.images.flatten import ImageReader
from ambit_replay.environments.pip.sdists import unpack_source_release
from ambit_replay.environments.pip.wheels import install_wheel
from ambit_replay.environments.rootfs.python import Python, redate_bytecode
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import now
from ambit_replay.formats.environment import CondaPackage, SourceRelease
from ambit_replay.store.trees.archives import decompress, entries_of
from ambit_replay.store.trees.entries import Entry, Kind, Tree, file_entry, write_entries
from ambit_replay.store.trees.tar import tar_chunks
from fuzz.mutation import label_and_content, labelled
from fuzz.samples import written_files
from fuzz.target import target
from tests.environments.helpers import sha256, tar_of, wheel_files, zip_of
from tests.support.cases import write_files

_MEMBERS = {
    "top": None,
    "top/a.py": b"#!a",
    "top/__pycache__/a.cpython-312.pyc": b"\xcb\r\r\n" + bytes(8) + b"\3\0\0\0",
    "top/link": (tarfile.SYMTYPE, "../top"),
    "top/hard": (tarfile.LNKTYPE, "top/a.py"),
    "top/.wh.gone": b"",
    "top/" + "long" * 30: (tarfile.CHRTYPE, ""),
}
# Without most of its padding, where a mutation would be wasted.
_SHORT_TAR = tar_of(_MEMBERS).rstrip(b"\0") + bytes(1536)


def _trees():
    folder = b"long" * 30
    entries = [
        Entry(b"a", Kind.DELETED),
        Entry(b"b", Kind.LINK, target=b"../" * 40),
        Entry(folder, Kind.FOLDER),
    ]
    return [b"".join(tar_chunks(each)) for each in ([], entries, [file_entry(folder + b"/\xff", b"content")])]


def _tars():
    return [_SHORT_TAR, *(tar_of(_MEMBERS, compression) for compression in ("gz", "bz2", "xz"))]


def _zips():
    deflated = io.BytesIO()
    with zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("top/é"), "content " * 9, zipfile.ZIP_DEFLATED)
    return [zip_of({"top/": "", "top/a.py": "a"}), deflated.getvalue()]


def _is_a_tree(entries):
    """Whatever a foreign archive gives, our own reader must take back."""
    for _ in entries_of([b"".join(tar_chunks(entries))], "What was unpacked"):
        pass


@target(_trees, VerificationError)
def tree(data, folder):
    assert b"".join(tar_chunks(entries_of([data], "The tree"))) == data, "a tree has a second spelling"
    write_entries(entries_of([data], "The tree"), folder / "inside")
    assert [path.name for path in folder.iterdir()] == ["inside"]


def _kits():
    packed = written_files()["kit"]
    entries = entries_of(decompress([packed], "The kit"), "The kit")
    index = b"".join(tar_chunks(entry for entry in entries if entry.path in (b"cases", b"kit.json")))
    return [labelled("packed", packed), labelled("tar", index)]


@target(_kits, VerificationError)
def kit(data, folder):
    label, content = label_and_content(data)
    packed = written_files()["kit"][:24] + zstandard.compress(content) if label == "tar" else content
    unpack_kit(write_files(folder, {"kit": packed}) / "kit", folder / "unpacked")


def _unpack_release(filename, data, folder):
    write_files(folder, {f"downloads/{sha256(data)}": data})
    release = SourceRelease(name="a", version="1", filename=filename, sha256=sha256(data), uploaded=now())
    _is_a_tree(unpack_source_release(release, folder, offline=True))


@target(_tars, InputError)
def source_tar(data, folder):
    _unpack_release("a-1.tar.gz", data, folder)


@target(_zips, InputError)
def source_zip(data, folder):
    _unpack_release("a-1.zip", data, folder)


_PLATFORM = b'"os": "linux", "architecture": "amd64"'
_IMAGE = {
    "layer": _SHORT_TAR,
    "config": b'{%b, "config": {"Env": ["A=b"]}}' % _PLATFORM,
    "manifest": b'{"config": {"digest": "@config"}, "layers": [{"digest": "@layer"}, {"digest": "@layer"}]}',
    "index.json": b'{"manifests": [{"digest": "@manifest", "platform": {%b}}]}' % _PLATFORM,
}
_DOCKER_SAVE = b'[{"Config": "config", "Layers": ["layer"]}]'


@target(lambda: [labelled(*each) for each in (*_IMAGE.items(), ("manifest.json", _DOCKER_SAVE))], InputError)
def image(data, folder):
    """One part of an image is the input, and the others are given its digest."""
    label, content = label_and_content(data)
    files, digests = {}, {}
    for name, part in (_IMAGE | {label: content}).items():
        for placeholder, digest in digests.items():
            part = part.replace(placeholder, digest)
        files[name] = files[f"blobs/sha256/{sha256(part)}"] = part
        digests[f"@{name}".encode()] = digest_of(part).encode()
    with TreeBuilder(folder) as draft:
        ImageReader(draft, "image", "linux/amd64").from_tar([tar_of(files)], folder)
        redate_bytecode(draft)
        _is_a_tree(draft.entries())


_PACKAGE = {
    "info/index.json": b'{"noarch": "python"}',
    "info/link.json": b'{"noarch": {"entry_points": ["a = b.c:d"]}}',
    "info/paths.json": b'{"paths": [{"_path": "a.py", "prefix_placeholder": "/old", "file_mode": "binary"}]}',
    "info/has_prefix": b'/old text "a.py"\na.py\n',
}


def _conda_of(files):
    return zip_of({"pkg-a.tar.zst": zstandard.compress(tar_of({**files, "a.py": b"/old/lib\0"}))})


@target(lambda: [labelled(*each) for each in (*_PACKAGE.items(), ("whole", _conda_of(_PACKAGE)))], InputError)
def conda_package(data, folder):
    label, content = label_and_content(data)
    packed = (
        content
        if label == "whole"
        else _conda_of({"info/index.json": b'{"noarch": "python"}', label: content})
    )
    write_files(folder, {f"downloads/{sha256(packed)}": packed})
    about = {"version": "3.12", "subdir": "noarch", "sha256": sha256(packed), "size": len(packed)}
    package = CondaPackage(name="python", filename="python-3.12-0.conda", **about)
    with TreeBuilder(folder) as draft:
        install_packages(draft, [package], b"opt/env", Downloads(folder, offline=True))
        _is_a_tree(draft.entries())


_WHEEL = wheel_files(
    "a", "1", {"a-1.data/scripts/s": "#!python\n"}, entry_points="[console_scripts]\na = a:b\n"
)
_WHEEL["a-1.dist-info/RECORD"] = "a-1.data/scripts/s,sha256=AAAA,9\n"


@target(lambda: [labelled(*each) for each in (*_WHEEL.items(), ("whole", zip_of(_WHEEL)))], InputError)
def wheel(data, folder):
    label, content = label_and_content(data)
    packed = content if label == "whole" else zip_of(_WHEEL | {label: content})
    with TreeBuilder(folder) as draft:
        install_wheel(draft, Python(b"opt/env", "3.12", False), "a-1-py3-none-any.whl", io.BytesIO(packed))
        _is_a_tree(draft.entries())


@target(lambda: [*_tars(), *_zips(), zstandard.compress(_zips()[1])])
def leak_scan(data, folder):
    for file in FileReader().files(
        Tree(digest_of(data), write_files(folder, {"a": data})), "", by_content=True
    ):
        file.read()


def _git_objects():
    commit = f"tree {'a' * 40}\nparent {'b' * 40}\ncommitter A <a@localhost> 1700000000 +0100\n\nWords\n"
    return [
        labelled("commit", commit),
        labelled("tree", b"100644 a\0%b40000 b c\0%b" % (bytes(20), b"1" * 20)),
    ]


@target(_git_objects, ValueError)
def git_object(data, folder):
    label, content = label_and_content(data)
    return parse_commit(content) if label == "commit" else parse_tree(content, 20)


_LINES = "".join(f"this is the line numbered {number}\n" for number in range(9))


@target(lambda: [json.dumps([_LINES, _LINES[99:] + "new\n" + _LINES[:99]]).encode()])
def git_pack(data, folder):
    """Packs are written here and read by git, so the input is two versions of a file, in its two halves."""
    data = data.replace(b"\\n", b"\n")
    old, new, file = data[: len(data) // 2], data[len(data) // 2 :], io.BytesIO()
    pack, ids = PackWriter(file, "sha1"), [hashlib.sha1(name).hexdigest() for name in (b"old", b"new")]
    pack.add(ids[0], pack_object("blob", old))
    start = pack.size
    pack.add(ids[1], pack_object("blob", new, old), ids[0])
    record = io.BytesIO(file.getvalue()[start:])
    is_delta = file.getvalue()[start] >> 4 & 7 == 6
    for _ in range(1 + is_delta):
        _skip_number(record)
    content = zlib.decompress(record.read())
    assert (_patched(old, io.BytesIO(content)) if is_delta else content) == new


def _skip_number(stream):
    while stream.read(1)[0] & 0x80:
        pass


def _patched(source, delta):
    """As gitformat-pack(5) describes a delta."""
    _skip_number(delta)
    _skip_number(delta)
    result = b""
    while instruction := int.from_bytes(delta.read(1)):
        if instruction < 0x80:
            result += delta.read(instruction)
            continue
        fields = b"".join(delta.read(1) if instruction >> bit & 1 else b"\0" for bit in range(7))
        offset, size = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
        result += source[offset : offset + (size or 0x10000)]
    return result
