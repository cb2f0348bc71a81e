"""Hostile archives and documents are refused by a process that has little memory and processor time."""

import bz2
import gzip
import io
import json
import os
import resource
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
import zstandard

from ambit_replay.cases.git.export import export_commit
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import AmbitReplayError
from ambit_replay.store.trees.entries import Entry, Kind, file_entry
from ambit_replay.store.trees.tar import tar_chunks
from fuzz.mutation import labelled
from fuzz.targets import TARGETS
from tests.authoring.repositories import git, new_repository
from tests.environments.helpers import tar_of, zip_of
from tests.hardening.children import in_child
from tests.support.people import Person

MIB, GIB = 2**20, 2**30
MORE_MEMORY, SECONDS, LARGEST_FILE = 384 * MIB, 10, 1280 * MIB
KIT_MARK = b"\x5a\x2a\x4d\x18\x10\x00\x00\x00ambit-replay kit"


def _under_caps(function, arguments):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for kind, most in (
        (resource.RLIMIT_AS, mapped + MORE_MEMORY),
        (resource.RLIMIT_CPU, SECONDS),
        (resource.RLIMIT_FSIZE, LARGEST_FILE),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (most, most))
    return function(*arguments)


def capped(function, *arguments):
    return in_child(_under_caps, function, arguments)


def refusal_by(parser, make, folder):
    """The input is made in the capped process, which spares sending it there."""
    target = TARGETS[parser]
    try:
        target.read(INPUTS[make](), folder / "inside")
    except target.refusals as error:
        return str(error)
    return "accepted"


def header(name, kind=tarfile.REGTYPE, size=0, **extended):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname, member.pax_headers = kind, size, "../../outside", extended
    return member.tobuf()


def zeros(size):
    """As zstd frames, which every reader here takes one after another."""
    return zstandard.compress(bytes(16 * MIB)) * (size // (16 * MIB))


def tree_of(*entries):
    return b"".join(tar_chunks(entries))


def kit_of(*entries):
    return labelled("packed", KIT_MARK + zstandard.compress(tree_of(*entries)))


def huge_kit():
    return labelled(
        "packed", KIT_MARK + zstandard.compress(tree_of(Entry(b"a", Kind.FILE, 64 * GIB))) + zeros(64 * GIB)
    )


def huge_tar():
    return zstandard.compress(header("a", size=3 * GIB)) + zeros(3 * GIB) + zstandard.compress(bytes(1024))


def sparse_tar():
    return header("a", **{"GNU.sparse.map": "0,0", "GNU.sparse.size": str(3 * GIB)}) + bytes(1024)


def tar_of_deep_paths():
    return gzip.compress(
        b"".join(header(f"{number}/" + "a/" * 1500 + "b") for number in range(2000)) + bytes(1024), 1
    )


def tar_with_global_headers():
    shared = tarfile.TarInfo.create_pax_global_header({f"k{number}": "" for number in range(50_000)})
    return gzip.compress(shared + header("a", tarfile.DIRTYPE) * 20_000 + bytes(1024), 1)


def tar_that_links_ever_deeper():
    links = {f"l{number}": (tarfile.SYMTYPE, f"l{number - 1}/" + "a/" * 1500) for number in range(1, 39)}
    return tar_of({**links, "l38/file": b""}, "gz")


def zip_with(name, method, packed, size):
    """One member, whose stated size need not be true."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member := zipfile.ZipInfo(name), packed)
        member.compress_type, member.file_size = method, size
    return file.getvalue()


def deflated_zeros(name):
    packer = zlib.compressobj(wbits=-15)
    return zip_with(
        name,
        zipfile.ZIP_DEFLATED,
        (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * 3072,
        3 * GIB,
    )


def bzipped_zeros(name):
    """One stream of the same block many times over. A block of this many zeros ends on a whole byte."""
    stream = bz2.compress(bytes(8_388_735))
    return zip_with(name, zipfile.ZIP_BZIP2, stream[:4] + stream[4:-10] * 200, 100)


def nested(inner=""):
    return "[" * 100_000 + inner + "]" * 100_000


ESCAPE, ABSOLUTE = "../../outside", "/outside"
TREES = {
    "escape": (lambda: [file_entry(ESCAPE.encode(), b"")], "not a plain relative"),
    "absolute": (lambda: [file_entry(ABSOLUTE.encode(), b"")], "not a plain relative"),
    "long path": (lambda: [file_entry(b"a/" * 1536 + b"b", b"")], "too long"),
}
FOREIGN_TARS = {
    "escape": (lambda: tar_of({ESCAPE: b""}), "leads outside"),
    "hard link out": (lambda: header("a", tarfile.LNKTYPE) + bytes(1024), "leads outside"),
    "huge header": (
        lambda: zstandard.compress(header("a", tarfile.XHDTYPE, 4 * GIB)) + zeros(4 * GIB),
        "a header is larger",
    ),
    "past the size": (lambda: header("a", size=65 * GIB) + bytes(1024), "past the limit"),
    "sparse": (sparse_tar, "times its own size"),
    "global headers": (tar_with_global_headers, "headers"),
}
REFUSED = {
    **{("tree", name): (lambda make=make: tree_of(*make()), cause) for name, (make, cause) in TREES.items()},
    **{("kit", name): (lambda make=make: kit_of(*make()), cause) for name, (make, cause) in TREES.items()},
    ("tree", "through a link"): (
        lambda: tree_of(Entry(b"a", Kind.LINK, target=b"../.."), file_entry(b"a/outside", b"")),
        "out of order",
    ),
    ("tree", "device"): (lambda: header("a", tarfile.BLKTYPE), "a device"),
    ("tree", "hard link"): (lambda: header("a", tarfile.LNKTYPE), "a hard link"),
    ("kit", "link"): (lambda: kit_of(Entry(b"result", Kind.LINK, target=b"../..")), "plain files"),
    ("kit", "device"): (lambda: kit_of(Entry(b"a", Kind.DELETED)), "plain files"),
    ("kit", "huge file"): (huge_kit, "unpacks to more than"),
    ("kit", "zeros"): (lambda: kit_of(file_entry(b"a", bytes(17 * MIB))), "unpacks to more than"),
    ("kit", "many folders"): (
        lambda: kit_of(*(Entry(b"%07d" % number, Kind.FOLDER) for number in range(30_000))),
        "entries",
    ),
    ("kit", "unlisted folders"): (
        lambda: kit_of(*(file_entry(b"%04d/" % number + b"a/" * 1500 + b"b", b"") for number in range(999))),
        "does not list",
    ),
    **{("source-tar", name): each for name, each in FOREIGN_TARS.items()},
    **{
        ("image", name): (lambda make=make: labelled("layer", make()), cause)
        for name, (make, cause) in FOREIGN_TARS.items()
    },
    ("image", "deep paths"): (lambda: labelled("layer", tar_of_deep_paths()), "folders"),
    ("source-tar", "zeros"): (huge_tar, "times its own size"),
    ("source-tar", "through a link"): (
        lambda: tar_of({"a": (tarfile.SYMTYPE, "../.."), "a/outside": b""}),
        "through the link",
    ),
    ("image", "ever deeper"): (lambda: labelled("layer", tar_that_links_ever_deeper()), "too deep"),
    ("image", "link loop"): (
        lambda: labelled("layer", tar_of({"a": (tarfile.SYMTYPE, "a"), "a/b": b""})),
        "loop",
    ),
    ("image", "huge manifest"): (
        lambda: labelled("manifest", b" " * (16 * MIB + 1)),
        "manifest of more than",
    ),
    ("image", "nested manifest"): (lambda: labelled("manifest", nested()), "cannot be used"),
    ("source-zip", "escape"): (lambda: zip_of({ESCAPE: ""}), "leads outside"),
    ("source-zip", "zeros"): (lambda: deflated_zeros("a"), "times its own size"),
    ("source-zip", "understated"): (lambda: bzipped_zeros("a"), "neither stored nor deflated"),
    ("wheel", "escape"): (lambda: labelled(ESCAPE, ""), "cannot be"),
    ("wheel", "zeros"): (
        lambda: labelled("whole", deflated_zeros("a-1.dist-info/WHEEL")),
        "times its own size",
    ),
    ("wheel", "understated"): (
        lambda: labelled("whole", bzipped_zeros("a-1.dist-info/WHEEL")),
        "neither stored",
    ),
    ("conda-package", "escape"): (lambda: labelled(ESCAPE, ""), "leads outside"),
    ("conda-package", "understated"): (
        lambda: labelled("whole", bzipped_zeros("a.tar.zst")),
        "neither stored",
    ),
    ("git-object", "endless name"): (lambda: labelled("tree", b"1 " * MIB), "only items"),
    ("document", "huge"): (lambda: b" " * (64 * MIB + 1), "larger than the limit"),
    ("document", "nested"): (lambda: nested().encode(), "nested too deeply"),
    ("document", "many faults"): (lambda: b'{"layers": [%b1]}' % (b"1," * 2 * MIB), "malformed"),
    ("envelope", "huge"): (lambda: b" " * (64 * MIB + 1), "larger than the limit"),
    ("envelope", "nested"): (lambda: nested().encode(), "nested too deeply"),
    ("tape", "nested"): (lambda: nested().encode() + b"\n", "recursion limit"),
    ("tape", "many values"): (lambda: b'{"apis":[%b1]}\n' % (b"1," * 20 * MIB), "100000 values"),
    ("model-request", "nested"): (lambda: nested().encode(), "nested too deeply"),
    ("expect-assertions", "nested"): (lambda: nested().encode(), "nested more than 128"),
    **{
        (parser, name): each
        for parser in ("case-file", "candidate-file", "lock-file", "trust-file")
        for name, each in {
            "huge": (lambda: b"#" * (16 * MIB + 1), "larger than the limit"),
            "nested": (lambda: f"a = {nested()}".encode(), "nested too deeply"),
        }.items()
    },
    ("case-file", "dotted"): (lambda: b"a." * 4 * MIB + b"a = 1", "nested too deeply"),
    ("case-file", "many unknown keys"): (
        lambda: b"".join(b"k%d = 1\n" % number for number in range(100_000)),
        "unknown key `k0`",
    ),
    ("case-file", "long unknown key"): (lambda: b"k" * 15 * MIB + b" = 1", "unknown key `kkk"),
    ("junit", "nested"): (lambda: b"<testsuite>" * 5_000_000, "nested more than"),
    ("junit", "many elements"): (
        lambda: b"<testsuite>" + b"<a/>" * 15_000_000 + b"</testsuite>",
        "more than 1000000",
    ),
    ("junit", "entities"): (lambda: b'<!DOCTYPE a [<!ENTITY a "b">]><testsuite>&a;</testsuite>', "declares"),
    ("junit", "default attributes"): (
        lambda: (
            b'<!DOCTYPE a [<!ATTLIST a b CDATA "%b">]><testsuite>%b</testsuite>'
            % (b"c" * MIB, b"<a/>" * 99_999)
        ),
        "declares",
    ),
    ("harbor-task", "huge"): (
        lambda: labelled("instruction.md", b"a" * (16 * MIB + 1)),
        "larger than the limit",
    ),
    ("harbor-task", "nested"): (lambda: labelled("task.toml", f"a = {nested()}"), "nested too deeply"),
    ("swebench-rows", "nested"): (lambda: nested().encode(), "neither JSON nor"),
    ("action-effect-cases", "huge"): (lambda: b" " * (64 * MIB + 1), "larger than the limit"),
    ("action-effect-cases", "nested"): (lambda: nested().encode(), "nested more than 128"),
    ("agent-hooks-vector", "nested"): (lambda: nested().encode(), "nested more than 128"),
    ("effects-corpus", "huge"): (lambda: b" " * (16 * MIB + 1), "larger than the limit"),
    ("effects-corpus", "nested"): (lambda: nested().encode(), "nested too deeply"),
}
# Not refused: what is hostile in these is passed over.
BORNE = {
    ("source-tar", "device"): lambda: (
        header("a", tarfile.BLKTYPE) + header("b", tarfile.FIFOTYPE) + bytes(1024)
    ),
    ("source-tar", "absolute"): lambda: tar_of({ABSOLUTE: b""}),
    ("image", "through a link"): lambda: labelled(
        "layer", tar_of({"a": (tarfile.SYMTYPE, "../.."), "a/outside": b""})
    ),
    ("leak-scan", "understated"): lambda: bzipped_zeros("a"),
    ("leak-scan", "global headers"): tar_with_global_headers,
    ("junit", "long namespace"): lambda: (
        b'<testsuite xmlns:a="%b">%b</testsuite>' % (b"c" * MIB, b"<a:b/>" * 99_999)
    ),
    ("project-metadata", "includes itself"): lambda: labelled(
        "requirements.txt", "-r requirements.txt\n" * 99
    ),
    ("project-metadata", "names itself"): lambda: labelled("setup.py", f"a = [{'a,' * 999}]\nsetup(name=a)"),
}
INPUTS = {key: make for key, (make, _) in REFUSED.items()} | BORNE


@pytest.mark.parametrize("key", INPUTS, ids=" ".join)
def test_a_hostile_input_costs_little_and_leaves_nothing_outside(tmp_path, key):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    said = capped(refusal_by, key[0], key, folder)
    assert (REFUSED[key][1] if key in REFUSED else "accepted") in said
    assert len(said) < 2000
    assert [path for path in tmp_path.rglob("outside") if not path.is_relative_to(folder / "inside")] == []
    assert not os.path.lexists(ABSOLUTE)


def refusal_to_export(repository, commit):
    with GitRepository(repository) as opened:
        try:
            for _ in export_commit(opened, commit, history=False):
                pass
        except AmbitReplayError as error:
            return error.message
    return "accepted"


@pytest.mark.parametrize(
    ("levels", "content", "cause"),
    [(9, b"", "5000000 files"), (6, bytes(MIB), "bytes")],
    ids=["entries", "bytes"],
)
def test_a_git_tree_that_repeats_itself_is_measured_before_it_is_written(tmp_path, levels, content, cause):
    project = new_repository(tmp_path / "project", {"a": content})
    item = f"100644 blob {git(project, 'rev-parse', 'HEAD:a')}"
    for _ in range(levels):
        tree = git(project, "mktree", stdin="".join(f"{item}\t{name}\n" for name in range(10)).encode())
        item = f"40000 tree {tree}"
    assert cause in capped(refusal_to_export, project, git(project, "commit-tree", "-m", "Repeat", tree))


def command(folder, *arguments):
    said = Person(folder, "stranger")(*arguments, code=None)
    return said.code, said.err


def test_the_command_line_refuses_a_kit_and_keeps_nothing_of_it(tmp_path):
    (tmp_path / "kit").write_bytes(huge_kit().partition(b"\n")[2])
    code, message = capped(command, tmp_path, "verify", tmp_path / "kit", "--unknown-signer")
    assert (code, "unpacks to more than" in message) == (3, True)
    assert [
        path for path in (tmp_path / "home-of-stranger").rglob("*") if path.is_file() and path.stat().st_size
    ] == []


def test_a_sparse_file_in_a_bundle_is_refused_unread(tmp_path):
    (tmp_path / "bundle/blobs").mkdir(parents=True)
    (tmp_path / "bundle/oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    with (tmp_path / "bundle/index.json").open("wb") as file:
        file.truncate(100 * GIB)
    code, message = capped(command, tmp_path, "verify", tmp_path / "bundle")
    assert (code, f"larger than the limit of {4 * MIB} bytes" in message) == (3, True)


def spend(what):
    return len(bytes(2 * MORE_MEMORY)) if what == "memory" else resource.getrlimit(resource.RLIMIT_CPU)


def test_the_caps_are_in_force():
    assert capped(spend, "time") == (SECONDS, SECONDS)
    with pytest.raises(pytest.fail.Exception, match="past a cap"):
        capped(spend, "memory")
