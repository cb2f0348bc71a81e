"""Finds what looks like a credential among the files and settings that are about to be packed."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from ambit_replay.cases.git.working_tree import WorkingTree
from ambit_replay.cases.path_lists import is_listed
from ambit_replay.cases.secrets.kingfisher import Text, find_credentials
from ambit_replay.runtime import Runtime
from ambit_replay.store.trees.entries import Entry

_CREDENTIAL_FILE = re.compile(
    r"""(^|/)(
        [^/]*\.env | \.env\.[^/]+ | [._]netrc | \.pgpass | \.pypirc | \.git-credentials | \.htpasswd
        | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]+\.(p12|pfx|jks|ppk|kdbx|tfstate) | identity\.key
        | \.?(credentials|secrets)\.(json|toml|ya?ml) | (client_secret|service[-_]account)[^/]*\.json
        | \.(aws|gem|cargo)/credentials | \.docker/config\.json | \.kube/config | kubeconfig | \.vault-token
        | \.codex/auth\.json | huggingface/token | \.(bash|zsh)_history
    )$""",
    re.VERBOSE,
)
_TEMPLATE = re.compile(r"(?i)example|sample|template|\.dist$|\.defaults$")
_CREDENTIAL_VARIABLE = re.compile(
    r"(?i)(^|_)((API|ACCESS|AUTH|PRIVATE|SECRET)_?KEY|SECRET|TOKEN|PASS(WOR)?D)$"
)
_PLACEHOLDER = re.compile(
    r"(?i).{0,7}|[/$<].*"
    r"|(sk-)?(dummy|fake|test|unused|none|not?|placeholder|example|change-?me|x+)([-_ ][a-z]+)*"
)
_PRIVATE_KEY_FILE = re.compile(rb"\W*-----BEGIN [A-Z0-9 ]*PRIVATE KEY")
# An identity, as it is kept without a passphrase and with one.
_IDENTITY = re.compile(rb"KEY-----\s+AGE-SECRET-KEY-1|END AGE ENCRYPTED FILE-----\s+-----BEGIN PUBLIC KEY")
_HEAD_BYTES = 8192
_FIXTURE_FOLDER = re.compile(r"(?i)_*(tests?|testing|test_?data|specs?|fixtures?|examples?|docs?)_*")
IDENTITY = "an ambit-replay private key"


@dataclass(frozen=True, slots=True)
class Owner:
    """The case or candidate that something is packed for. `allowed` is its `allow_secrets`."""

    settings_file: Path
    allowed: Sequence[str]


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that looks like a credential.

    `name` is the path or the setting, as `allow_secrets` would list it.
    """

    owner: Owner
    name: str
    what: str = ""
    is_setting: bool = False

    def __str__(self) -> str:
        file = self.owner.settings_file
        place = f"`{self.name}` in {file}" if self.is_setting else os.path.normpath(file.parent / self.name)
        return f"{place}: {self.what}"


@dataclass(frozen=True, slots=True)
class _Item:
    """Something to scan. A file has its `tree`, and its `path` there."""

    finding: Finding
    text: Text
    tree: WorkingTree | None = None
    path: str = ""
    with_history: bool = False


class SecretScan:
    """Gathers files and settings, so that one scan names every finding."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._items: list[_Item] = []
        self._encrypted: list[_Item] = []

    def add_files(
        self,
        owner: Owner,
        folder: Path,
        entries: Iterable[Entry],
        *,
        with_history: bool = False,
        encrypted: bool = False,
    ) -> None:
        """Add the entries of a folder.

        `with_history` says that a repository among them is packed whole. In files that are `encrypted`,
        only an ambit-replay private key is a finding.
        """
        tree, prefix = WorkingTree(folder), os.path.relpath(folder, owner.settings_file.parent)
        for entry in (each for each in entries if each.kind.has_content and each.size):
            path = os.fsdecode(entry.path)
            name = os.path.normpath(f"{prefix}/{path}")
            if is_listed(name, owner.allowed) or ("/.git/" in f"/{path}" and not path.endswith("/config")):
                continue
            item = _Item(
                Finding(owner, name, _by_name(path)),
                Text(f"{folder}/{path}", entry.size),
                tree,
                path,
                with_history,
            )
            (self._encrypted if encrypted else self._items).append(item)

    def add_settings(self, owner: Owner, settings: Mapping[str, Any]) -> None:
        """Add some keys of the owner's settings file, as JSON values."""
        for key, value in settings.items():
            if key != "variables":
                self._add_setting(owner, key, " ".join(_words(value)))
                continue
            for name, text in value.items():
                is_credential = _CREDENTIAL_VARIABLE.search(name) and not _PLACEHOLDER.fullmatch(text)
                what = "a variable that is named as a credential" if is_credential else ""
                self._add_setting(owner, f"variables.{name}", f"{name}={text}", what)

    def findings(self) -> list[Finding]:
        """Scan all that was added. A file that is a project's own fixture is no finding."""
        found = [
            replace(item.finding, what=IDENTITY)
            for item in self._encrypted
            if _is_identity(item.text.read(_HEAD_BYTES))
        ]
        by_content = find_credentials([item.text for item in self._items], self._runtime)
        for position, item in enumerate(self._items):
            head = item.text.read(_HEAD_BYTES)
            what = "a private key" if _PRIVATE_KEY_FILE.match(head) else by_content.get(position)
            if _is_identity(head):
                found.append(replace(item.finding, what=IDENTITY))
            elif (what := what or item.finding.what) and not _is_fixture(item):
                found.append(replace(item.finding, what=what))
        # A build's context can hold the same files as a base or a candidate.
        return list({(each.owner.settings_file, each.name): each for each in found}.values())

    def _add_setting(self, owner: Owner, name: str, text: str, what: str = "") -> None:
        if not is_listed(name, owner.allowed):
            data = text.encode()
            self._items.append(_Item(Finding(owner, name, what, is_setting=True), Text(data, len(data))))


def _by_name(path: str) -> str:
    is_credential = _CREDENTIAL_FILE.search(path) and not _TEMPLATE.search(os.path.basename(path))
    return "a file that is named as holding credentials" if is_credential else ""


def _is_identity(head: bytes) -> bool:
    return b"-----END " in head and bool(_IDENTITY.search(head))


def _is_fixture(item: _Item) -> bool:
    """Say whether a file is committed as it stands, either among tests or in a history that is packed too."""
    repository = item.tree.committed_in(item.path) if item.tree else None
    if item.tree is None or repository is None:
        return False
    among_tests = any(map(_FIXTURE_FOLDER.fullmatch, PurePosixPath(item.path).parent.parts))
    return among_tests or (item.with_history and repository.is_relative_to(item.tree.folder))


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (f"{key}={' '.join(_words(each))}" for key, each in value.items())
    elif isinstance(value, list):
        yield from (word for each in value for word in _words(each))
    else:
        yield str(value)
