"""`prepare`: a command that runs once, with the network, and whose results are pinned."""

import dataclasses
import shlex
import textwrap
from collections.abc import Iterator

from ambit_replay.environments.build.conda_lock import plain_request
from ambit_replay.environments.build.steps import open_build_sandbox
from ambit_replay.environments.request import WORKSPACE_LEFT_OUT, EnvironmentCache, LockRequest
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.store.trees.archives import EMPTY_TREE
from ambit_replay.store.trees.entries import Entry

PREPARED = "/opt/prepared"
_MAX_SHOWN = 80


def prepare(request: LockRequest, environments: EnvironmentCache) -> EnvironmentLock:
    """The lock of the spec without `prepare`, plus what that made. Its `root` is still to be worked out."""
    command = request.spec.prepare or ()
    before = dataclasses.replace(request, spec=request.spec.model_copy(update={"prepare": None}))
    lock = environments.lock(before)
    if lock.workspace:
        environments.say(WORKSPACE_LEFT_OUT)
    tree = environments.provide(lock, request.blobs)
    variables = dict(lock.variables)
    if lock.placement == "root":
        folder, root, existing = PREPARED, tree, None
        search_path = variables["PATH"] = f"{PREPARED}/bin:{variables['PATH']}"
    else:
        plain = environments.lock(plain_request(request))
        folder, root, existing = "/opt/candidate", environments.provide(plain, request.blobs), tree
        search_path = f"{variables['PATH']}:{plain.variables['PATH']}"
    shown = textwrap.shorten(shlex.join(command), _MAX_SHOWN, placeholder=" ...")
    environments.say(f"Preparing the environment: {shown}")
    with open_build_sandbox(request) as build_sandbox:
        build_sandbox.run(
            f"The prepare command, {shown},",
            command,
            root,
            {**variables, "PATH": search_path},
            [
                build_sandbox.writable("/workspace", request.base() if request.base else None),
                build_sandbox.writable(folder, existing),
            ],
        )
        workspace = build_sandbox.keep(lambda: build_sandbox.changes("/workspace"), "/workspace")
        built = build_sandbox.keep(lambda: _under(folder, build_sandbox.changes(folder)))
    is_wanted = workspace.digest != EMPTY_TREE and (request.base or not request.for_candidate)
    return lock.model_copy(
        update={
            "request": request.digest(),
            "variables": variables,
            "built": lock.built if built.digest == EMPTY_TREE else (*lock.built, built),
            "workspace": workspace if is_wanted else None,
        }
    )


def _under(folder: str, entries: Iterator[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield dataclasses.replace(entry, path=folder.lstrip("/").encode() + b"/" + entry.path)
