"""Where a repository is: a folder, which is read in place, or an address or git bundle, which is cloned."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from ambit_replay.cases.git.repository import GitRepository, run_git
from ambit_replay.errors import InputError, MachineError
from ambit_replay.runtime import Runtime
from ambit_replay.store.files import atomic_folder

_ADDRESS = re.compile(r"(https?|ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+")
# These would send the clone into the repository of whoever called us, such as a hook.
_OF_ANOTHER_REPOSITORY = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)


def is_address(location: str) -> bool:
    """Say whether a repository's location is a URL and not a path."""
    return bool(_ADDRESS.fullmatch(location))


def without_credentials(location: str) -> str:
    """Return a URL without any user name or password."""
    if re.match(r"https?://[^/]*@|\w+://[^/@]*:[^/@]*@", location):
        raise ValueError(
            "the address holds a credential, which would be kept; give it to git's credential helper"
        )
    if not location or "\0" in location:
        raise ValueError("name a repository's folder or address")
    return location


def open_repository(
    location: str, start: Path, runtime: Runtime, wanted: Sequence[str] = ()
) -> GitRepository:
    """Open the repository at a path or URL, cloning it if needed.

    A path starts at `start`. A clone is brought up to date unless it has every commit id in `wanted`.
    """
    source = location
    if not is_address(location):
        path = (start / location).resolve()
        if path.is_dir():
            return GitRepository(path, os.path.normpath(start / location))
        if not path.is_file():
            raise InputError(
                f"There is no repository at {path}.", "Name a clone's folder, a git bundle or an address."
            )
        source = str(path)
    # A clone has the fix, so it stays in the home and out of the cache.
    clones = runtime.home.create() / "store" / "repositories"
    clones.mkdir(exist_ok=True)
    clone = clones / hashlib.sha256(os.fsencode(source)).hexdigest()
    with FileLock(clone.with_suffix(".lock")):
        if not clone.exists():
            with atomic_folder(clone) as staged:
                _transfer(["clone", "--mirror", "--template=", "--", source, staged], location, runtime)
        elif not _has_all(clone, wanted) and not (runtime.options.offline and is_address(location)):
            _transfer(["-C", clone, "fetch", "--no-auto-gc", "origin"], location, runtime)
    return GitRepository(clone, location)


def _has_all(clone: Path, commits: Sequence[str]) -> bool:
    with GitRepository(clone) as repository:
        return bool(commits) and all(repository.resolve(each) == each for each in commits)


def _transfer(arguments: Sequence[str | Path], location: str, runtime: Runtime) -> None:
    """Clone or fetch with the user's own git settings, which hold their proxies and credentials."""
    if runtime.options.offline and is_address(location):
        raise MachineError(f"{location} cannot be cloned offline.", "Repeat the command without --offline.")
    runtime.say(f"Fetching {location}")
    variables = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    variables |= {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "GIT_TERMINAL_PROMPT": "0"}
    done = run_git(["-c", f"core.hooksPath={os.devnull}", *arguments], variables)
    if done.returncode:
        said = done.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in said if line.startswith(("fatal:", "error:"))), "git failed")
        failure = MachineError if is_address(location) else InputError
        raise failure(
            f"{location} cannot be cloned: {cause}", "Clone it yourself, and name the clone's folder."
        )
