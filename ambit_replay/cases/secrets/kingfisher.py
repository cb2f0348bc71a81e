"""Finds credentials in files' contents with Kingfisher, which is never allowed to try one out."""

import contextlib
import hashlib
import json
import logging
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.runtime import Runtime
from ambit_replay.store.files import write_atomically

MAX_SCANNED_BYTES = 64 * 2**20
_RULES = Path(__file__).with_name("rules.yaml")
_OUR_RULES = {"ambit.assigned": "a key, token or password", "ambit.case-lock": "a case's lock"}
_OFFLINE = ("--no-update-check", "--quiet", "scan", "--no-validate", "--git-history=none")
_FOUND_SOMETHING = 200
_UNUSUAL_CHARACTER = re.compile(r"[^A-Za-z0-9_.-]")
_WORD = re.compile(rb"[A-Za-z0-9+/_.-]{16,}")
_CHANGE_OF_CLASS = re.compile(rb"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
# A NUL byte marks archives, and text in UTF-16.
_OTHER_SIGNS = re.compile(rb"\0|://[^\s/:]+:[^\s/@]+@|PRIVATE KEY")


@dataclass(frozen=True, slots=True)
class Text:
    """Something to scan: the path and size of a file, or a setting's own bytes."""

    source: str | bytes
    size: int

    @property
    def name(self) -> str:
        """A name that keeps a file's type, which tells Kingfisher how to read it."""
        if isinstance(self.source, bytes):
            return "setting"
        return _UNUSUAL_CHARACTER.sub("_", self.source.rpartition("/")[2][-200:])

    def read(self, limit: int = MAX_SCANNED_BYTES) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        with open(self.source, "rb", buffering=0) as file:
            return file.read(min(limit, self.size))

    def put_at(self, path: str) -> None:
        """Make it a file at `path`, by a hard link where one can be made, since a base may be large."""
        if isinstance(self.source, str) and self.size <= MAX_SCANNED_BYTES:
            with contextlib.suppress(OSError):
                os.link(self.source, path)
                return
        Path(path).write_bytes(self.read())


def looks_random(word: bytes) -> bool:
    """Say whether a word mixes cases and digits as a generated one does, and a name in code does not."""
    return 5 * len(_CHANGE_OF_CLASS.findall(word)) >= len(word)


def find_credentials(texts: Sequence[Text], runtime: Runtime) -> dict[int, str]:
    """Say what each text seems to hold, by its position, leaving out those that hold nothing.

    Kingfisher takes most of a second to start, so the home keeps its answers, and it is not started for
    texts in which no word could be a credential.
    """
    if not any(_could_hold_one(text.read()) for text in texts):
        return {}
    import kingfisher

    hasher = hashlib.sha256(kingfisher.__version__.encode() + _RULES.read_bytes())
    for text in texts:
        hasher.update(text.name.encode() + hashlib.sha256(text.read()).digest())
    answer = runtime.home.create() / "store" / "scans" / hasher.hexdigest()
    try:
        return dict(json.loads(answer.read_bytes()))
    except (FileNotFoundError, ValueError):
        found = _scan(kingfisher.get_binary_path(), texts, runtime)
    write_atomically(answer, json.dumps(list(found.items())).encode())
    return found


def _could_hold_one(content: bytes) -> bool:
    return bool(_OTHER_SIGNS.search(content)) or any(
        len(_CHANGE_OF_CLASS.findall(word[0])) > 2 for word in _WORD.finditer(content)
    )


def _scan(program: str, texts: Sequence[Text], runtime: Runtime) -> dict[int, str]:
    logging.getLogger(__name__).info("Scanning %d files and settings for credentials", len(texts))
    with runtime.home.temporary_folder() as folder:
        # It gets only what will be packed, under names that its own filters of paths do not skip.
        (folder / "texts").mkdir()
        for position, text in enumerate(texts):
            text.put_at(f"{folder}/texts/{position}-{text.name}")
        cache = runtime.options.cache_folder() / "scanner-rules"
        options = [f"--rules-path={_RULES}", f"--rule-cache-dir={cache.absolute()}", f"--jobs={runtime.jobs}"]
        done = subprocess.run(
            [program, *_OFFLINE, *options, "--no-dedup", "--no-ignore", "--format=jsonl", "texts"],
            cwd=folder,
            env=dict.fromkeys(("HOME", "TMPDIR"), str(folder.absolute())),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    if done.returncode not in (0, _FOUND_SOMETHING):
        raise MachineError(
            f"The scan for credentials failed with status {done.returncode}, so nothing was packed. "
            + done.stderr.decode(errors="replace").strip()[-500:],
            "Check the free space in the home and the cache, or reinstall the package kingfisher-bin.",
        )
    found: dict[int, str] = {}
    for report in (each for each in map(json.loads, done.stdout.splitlines()) if "rule" in each):
        rule, finding = report["rule"], report["finding"]
        if rule["id"] != "ambit.assigned" or looks_random(finding["snippet"].encode()):
            what = _OUR_RULES.get(rule["id"]) or f"a credential ({rule['id'].partition('.')[2]})"
            position = re.findall(r"texts/(\d+)-", finding["path"])[0]
            found.setdefault(int(position), f"{what}, at line {finding['line']}")
    return found
