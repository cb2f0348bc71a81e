"""Makes an oracle's job in a machine run on the oracle's own tools."""

import dataclasses
import heapq
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ambit_replay.environments.manager import Environments
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.formats.oracle import OracleRules
from ambit_replay.oracles.machine_paths import from_top, real_paths
from ambit_replay.oracles.tools.home import PrivateHome
from ambit_replay.oracles.tools.modules import module_settings
from ambit_replay.oracles.tools.relocation import LAYOUT, Relocation
from ambit_replay.oracles.tools.root import Root
from ambit_replay.oracles.tools.selection import COPY, HOME, Selection, folders_in
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.sandbox.base import Job, Mount
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import Entry, Kind, Tree, order_key, walk

_MAX_SCRIPT_BYTES = 2**20


def with_own_tools(
    job: Job, stage: CaseSetup, files: Tree, rules: OracleRules, environments: Environments
) -> Job:
    """Return the job with its command, its scripts and its variables turned to the oracle's own tools.

    `files` is the case's `oracle/` folder. A mount that the job has at `HOME` keeps its files.
    """
    # Any other pattern is for the workspace, where one such as "*" or "bin" must not give up the tools.
    absolute = (each for each in rules.unprotected if each.startswith("/"))
    unprotected = from_top(real for each in absolute for real in real_paths(each, stage.root.folder))
    selection = Selection(Root(stage.root), folders_in(job.variables, "PATH"), unprotected)
    selection.add_usual_tools()
    selection.add_project(os.fsencode(job.working_folder))
    scripts = dict(_redirected_scripts(files, selection))
    command = _command(job, selection, stage, files)
    copy = _copy(selection, folders_in(job.variables, "LD_LIBRARY_PATH"), environments)
    home = PrivateHome(selection, job, files, module_settings(selection, job, stage, files, rules))
    given = next((each.changes for each in job.mounts if each.target == HOME.decode()), None)
    return dataclasses.replace(
        job,
        command=command,
        variables=home.variables,
        mounts=[
            *(_with_scripts(each, scripts) for each in job.mounts if each.target != HOME.decode()),
            Mount(COPY.decode(), copy),
            Mount(HOME.decode(), writable=True, changes=lambda: _merged(home.entries(), (given or tuple)())),
        ],
    )


def _copy(selection: Selection, library_path: Sequence[bytes], environments: Environments) -> Tree:
    def build() -> Tree:
        environments.say("Copying the oracle's tools out of the environment")
        with TreeBuilder(environments.scratch) as builder:
            Relocation(selection, library_path, builder).fill()
            return environments.trees.provide(tree_digest(builder.entries()), builder.entries)

    inputs = ("oracle tools", LAYOUT, sorted(selection.paths.items()), library_path)
    return environments.derived(selection.root.tree, repr(inputs), build)


def _command(job: Job, selection: Selection, stage: CaseSetup, files: Tree) -> list[str]:
    """Name the tool that runs the command. A program that the root lacks is left for the machine to find."""
    program, *arguments = map(os.fsencode, job.command)
    if b"/" in program:
        program = posixpath.normpath(posixpath.join(os.fsencode(job.working_folder), program))
    top, _, below = program[1:].partition(b"/")
    if program.startswith((b"/oracle/", b"/workspace/")):
        laid_over = Root(files).file(posixpath.join(OVERLAY_FOLDER.encode(), below))
        script = Root(files).file(below) if top == b"oracle" else laid_over or Root(stage.base).file(below)
        words = [*(selection.interpreter_of(script) if script else ()), os.fsencode(job.command[0])]
    elif program.startswith(b"/") and posixpath.basename(posixpath.dirname(program)) != b"bin":
        # A script outside `bin` looks for other files beside itself, so it stays where it is.
        interpreter = selection.interpreter_of(script) if (script := selection.root.file(program)) else []
        words = [*interpreter, program] if interpreter else [selection.add(program) or program]
    else:
        words = [selection.add(program) or program]
    return [*map(os.fsdecode, (*words, *arguments))]


def _redirected_scripts(files: Tree, selection: Selection) -> Iterator[tuple[bytes, bytes]]:
    for entry in walk(files.folder):
        if entry.kind is Kind.EXECUTABLE and entry.size <= _MAX_SCRIPT_BYTES:
            script = b"".join(entry.chunks)
            if (redirected := selection.redirected(script)) != script:
                yield entry.path, redirected


def _with_scripts(mount: Mount, scripts: Mapping[bytes, bytes]) -> Mount:
    """Lay the redirected scripts over the mount that shows them."""
    prefix = {"/oracle": b"", "/workspace": OVERLAY_FOLDER.encode() + b"/"}.get(mount.target)
    if prefix is None:
        return mount
    own = {path.removeprefix(prefix): text for path, text in scripts.items() if path.startswith(prefix)}

    def changes() -> Iterator[Entry]:
        entries = (Entry(path, Kind.EXECUTABLE, len(text), chunks=(text,)) for path, text in own.items())
        return _merged(entries, (each for each in (mount.changes or tuple)() if each.path not in own))

    return dataclasses.replace(mount, changes=changes) if own else mount


def _merged(*trees: Iterable[Entry]) -> Iterator[Entry]:
    return heapq.merge(*trees, key=lambda entry: order_key(entry.path))
