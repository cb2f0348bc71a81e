"""Random changes to a set of files, such as a courier with no key could make."""

import base64
import hashlib
import json
import posixpath
import re

import zstandard

from ambit_replay.formats.document import canonical_json

KINDS = ("flip", "cut", "swap", "removal", "splice")
KIT_MARK = b"\x5a\x2a\x4d\x18\x10\x00\x00\x00ambit-replay kit"
_ENCODED = re.compile(rb'"(?:payload|sig|signedTimestamp|rawBytes|canonicalizedBody)":\s*"([^"]+)"')


def unpacked(data):
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()


def packed(data):
    return zstandard.ZstdCompressor(1, write_checksum=True).compress(data)


class Change:
    """`files` and `donor` map paths to bytes. `apply` changes one of `names`, and gives the new files."""

    def __init__(self, chance, files, donor, names):
        self._chance, self._files, self._donor = chance, dict(files), donor
        # A spliced list can name the one that names it, and correcting those would never end.
        self._corrections_left = 20
        # Most files are blobs, and the few that are not carry most of the meaning.
        few = [name for name in names if "blobs/" not in name]
        self.name = chance.choice(few if few and chance.random() < 0.3 else names)
        # Left alone, nearly every change would fall at the first digest and try nothing behind it.
        self.careful = chance.random() < 0.6

    def apply(self, kind):
        whole = {"swap": self._swap_files, "removal": self._remove_files, "splice": self._splice_file}
        if kind in whole and len(self._files) > 1 and self._chance.random() < 0.6:
            whole[kind]()
        else:
            inner, close = self._opened(self._files[self.name])
            self._write(self.name, close(getattr(self, f"_{kind}")(inner)))
        return self._files

    def _swap_files(self):
        other = self._neighbour(self._files)
        first, second = self._files[self.name], self._files[other]
        self._files[self.name], self._files[other] = second, first
        if self.careful:
            self._redirect(first, second)

    def _remove_files(self):
        folders = [self.name[: found.end()] for found in re.finditer("/", self.name)]
        if folders and self._chance.random() < 0.15:
            folder = self._chance.choice(folders)
            self._files = {name: data for name, data in self._files.items() if not name.startswith(folder)}
        else:
            self._write(self.name, None)

    def _splice_file(self):
        name = self._neighbour(self._donor)
        if self._chance.random() < 0.7:
            self._write(self.name, self._donor[name])
            return
        self._files[name] = self._donor[name]
        if self.careful:
            self._redirect(self._files[self.name], self._donor[name], keep=True)

    def _flip(self, data):
        changed = bytearray(data or b"\0")
        changed[self._chance.randrange(len(changed))] ^= 1 << self._chance.randrange(8)
        return bytes(changed)

    def _cut(self, data):
        length = self._chance.randint(0, len(data))
        return data[: self._chance.choice([length, length, -self._chance.randint(1, 8)])]

    def _swap(self, data):
        if places := _places(document := _parsed(data)):
            (first, one), (second, other) = self._chance.choice(places), self._chance.choice(places)
            first[one], second[other] = json.loads(json.dumps([second[other], first[one]]))
            return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
        parts = self._parts(data)
        one, other = (self._chance.randrange(len(parts)) for _ in range(2))
        parts[one], parts[other] = parts[other], parts[one]
        return b"".join(parts)

    def _removal(self, data):
        if places := _places(document := _parsed(data)):
            holder, key = self._chance.choice(places)
            del holder[key]
            return canonical_json(document)
        parts = self._parts(data)
        del parts[self._chance.randrange(len(parts))]
        return b"".join(parts)

    def _splice(self, data):
        theirs = self._opened(self._donor[self._neighbour(self._donor)])[0]
        if places := _places(document := _parsed(data)):
            holder, key = self._chance.choice(places)
            alike = [each[name] for each, name in _places(_parsed(theirs)) if name == key]
            holder[key] = self._chance.choice(alike) if alike else holder[key]
            return canonical_json(document)
        parts = self._parts(data)
        parts[self._chance.randrange(len(parts))] = self._chance.choice(self._parts(theirs))
        return b"".join(parts)

    def _parts(self, data):
        """A tape's lines, a tar's blocks, or else some runs of bytes."""
        if data.startswith(b"{") and b"\n" in data:
            return data.splitlines(keepends=True)
        size = 512 if len(data) % 512 == 0 else max(1, len(data) // self._chance.randint(2, 40))
        return [data[start : start + size] for start in range(0, len(data), size)] or [b""]

    def _neighbour(self, files):
        """Mostly the file in the same place, or one beside it: those are the likeliest to pass."""
        beside = [name for name in files if posixpath.dirname(name) == posixpath.dirname(self.name)]
        alike = [name for name in beside if _sort(files[name]) == _sort(self._files[self.name])]
        same = [self.name] if self.name in files and files[self.name] != self._files[self.name] else []
        pools = [pool for pool in (same, same, alike, alike, alike, beside, list(files)) if pool]
        return self._chance.choice(self._chance.choice(pools))

    def _opened(self, data):
        """What is inside a file's compression or base64, and the way to put it back."""
        if self.careful and data.startswith(KIT_MARK):
            return unpacked(data), lambda inner: KIT_MARK + packed(inner)
        if self.careful and data.startswith(zstandard.FRAME_HEADER):
            return unpacked(data), packed
        if self.careful and (fields := list(_ENCODED.finditer(data))) and self._chance.random() < 0.7:
            start, end = self._chance.choice(fields).span(1)
            inner = base64.b64decode(data[start:end])
            return inner, lambda inner: data[:start] + base64.b64encode(inner) + data[end:]
        return data, lambda inner: inner

    def _write(self, name, data):
        """A careful courier renames a file after its new digest, and corrects all that is not signed."""
        old = self._files.pop(name)
        if data is not None:
            self._files[name.replace(_hex(old), _hex(data)) if self.careful else name] = data
        if self.careful and _hex(old) in name and data != old:
            self._redirect(old, data)

    def _redirect(self, old, new, *, keep=False):
        digest = f"sha256:{_hex(old)}"
        for name in [name for name, data in self._files.items() if digest.encode() in data]:
            if self._corrections_left and name in self._files and (document := _parsed(self._files[name])):
                self._corrections_left -= 1
                self._write(name, canonical_json(_redirected(document, digest, new, keep)))


def _redirected(value, digest, new, keep):
    """With `keep`, a list names the new bytes as well as the old. With no new bytes, it names neither."""

    def names(item):
        return item == digest or (isinstance(item, dict) and item.get("digest") == digest)

    if isinstance(value, list):
        changed = [_redirected(item, digest, new, keep) for item in value if new or not names(item)]
        return changed + [item for item in value if keep and names(item)]
    if new is not None and names(value):
        other = f"sha256:{_hex(new)}"
        return {**value, "digest": other, "size": len(new)} if isinstance(value, dict) else other
    if isinstance(value, dict):
        return {key: _redirected(item, digest, new, keep) for key, item in value.items()}
    return value


def _places(value):
    """Each object or array, with each key or position in it."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in ((value, key), *_places(value[key]))]


def _parsed(data):
    try:
        return json.loads(data.decode())
    except ValueError:
        return None


def _sort(data):
    """Enough of a file's start to tell a statement, a document, a tree and ciphertext apart."""
    return data[:8]


def _hex(data):
    return hashlib.sha256(data).hexdigest()
