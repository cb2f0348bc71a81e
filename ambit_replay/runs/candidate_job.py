"""Unpacking what a case and a candidate need, and describing the candidate's job."""

import dataclasses

from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.verify import VerifiedCase
from ambit_replay.errors import InputError
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.candidate import MODEL_VARIABLE
from ambit_replay.formats.case import CaseDefinition
from ambit_replay.formats.document import Archive
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.runs.mirror_access import with_mirror_settings
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Job, Mount
from ambit_replay.sandbox.case_setup import CaseSetup, limits_of
from ambit_replay.store.trees.entries import Entry, Kind, Tree, entry_below

CANDIDATE_PREFIX = "/opt/candidate"
_STDIN_FILE = "stdin"
# Where root's work goes on any Linux machine. A root that is made of packages has none of them.
_USUAL_FOLDERS = (b"srv", b"usr/local/bin", b"var/lib", b"var/log")


def sandbox_for(definition: CaseDefinition, runtime: Runtime) -> SandboxRecord:
    """Open the sandbox that a case runs in, and describe it. Raises `MachineError` if there is none."""
    opened = runtime.machine_sandbox if definition.scope else runtime.sandbox
    return opened(definition.platform).record


def require_fit(case: VerifiedCase, candidate: Candidate) -> None:
    """Raise `InputError` if a candidate brings its own root to a case whose root is what it must change."""
    lock = candidate.package.environment
    if case.definition.scope and lock and lock.placement == "root":
        raise InputError(
            f"The candidate {candidate.definition.name} brings its own image, but the case "
            f"{case.contents.name} is about the case's own machine.",
            "Give the candidate `packages` in place of its image, or leave that case out.",
        )


def stage_of(case: VerifiedCase, runtime: Runtime) -> CaseSetup:
    """Unpack what a case's jobs need. Raises `MachineError` if its environment is unavailable."""
    definition, contents = case.definition, case.contents
    sandbox = runtime.sandbox(definition.platform)
    root = runtime.environments.with_bytecode(contents.environment, case.blobs, lambda: sandbox)
    # Only packages have bytecode that Python takes on trust.
    if definition.scope and contents.environment.packages:
        root = runtime.environments.editable(root)
    variables, additions = dict(definition.environment.variables), []
    if definition.scope and not contents.environment.origin:
        variables["PATH"] = f"/usr/local/bin:{variables.get('PATH', '/bin')}"
        additions = [Entry(folder, Kind.FOLDER) for folder in _USUAL_FOLDERS]
    stage = CaseSetup(
        sandbox=sandbox,
        root=root,
        variables={**variables, **definition.variables},
        processes=definition.processes,
        base=_unpacked(case, contents.base, "base state", runtime),
        input=_unpacked(case, contents.input, "input bundle", runtime),
        machines=runtime.machine_sandbox(definition.platform) if definition.scope else None,
        working_folder=definition.environment.working_folder or "/workspace",
        oracle_folders=definition.oracle_folders or (),
        additions=additions,
    )
    return with_mirror_settings(stage, definition)


def _unpacked(case: VerifiedCase, archive: Archive, part: str, runtime: Runtime) -> Tree:
    tree = runtime.trees.provide_archive(archive, case.blobs, f"The {part} of the case {case.contents.name}")
    return dataclasses.replace(tree, lasting=not case.is_protected)


def split_for_machine(job: Job) -> tuple[list[Mount], Job]:
    """Return the mounts of a candidate's job that belong to its machine, and the job with the rest."""
    own = [mount for mount in job.mounts if mount.target in ("/candidate", CANDIDATE_PREFIX)]
    return [mount for mount in job.mounts if mount not in own], dataclasses.replace(job, mounts=own)


def candidate_job(
    case: VerifiedCase, stage: CaseSetup, candidate: Candidate, budget: Budget, runtime: Runtime
) -> Job:
    """Describe the candidate's job. The caller adds what is to be captured."""
    require_fit(case, candidate)
    definition, lock = candidate.definition, candidate.package.environment
    files = runtime.trees.provide_archive(
        candidate.package.files, candidate.blobs, f"The candidate {definition.name}"
    )
    mounts = [
        # What `find | head` prints goes on an agent's tape, and must be the same on replay.
        Mount("/workspace", stage.base, writable=True, ordered=bool(definition.models)),
        Mount("/output", writable=True),
        Mount("/input", stage.input),
        Mount("/candidate", files),
    ]
    root, variables = stage.root, dict(stage.variables)
    program, *arguments = definition.command
    if lock and lock.placement == "root":
        root = runtime.environments.with_bytecode(lock, candidate.blobs, lambda: stage.sandbox)
        variables = {**lock.variables, **case.definition.variables}
    elif lock:
        own = runtime.environments.with_bytecode(lock, candidate.blobs, lambda: stage.sandbox, root=root)
        mounts.append(Mount(CANDIDATE_PREFIX, own))
        # Its command is its own program if it has one, but what that starts finds the case's tools first.
        variables = {
            **lock.variables,
            **variables,
            "PATH": f"{variables.get('PATH', '/bin')}:{CANDIDATE_PREFIX}/bin",
        }
        if "/" not in program and entry_below(own.folder, f"bin/{program}".encode()):
            program = f"{CANDIDATE_PREFIX}/bin/{program}"
    if definition.model:
        variables[MODEL_VARIABLE] = definition.model
    stdin = entry_below(stage.input.folder, _STDIN_FILE.encode())
    return Job(
        root=root,
        command=[program, *arguments, *case.definition.arguments],
        limits=limits_of(budget),
        mounts=mounts,
        working_folder=stage.working_folder,
        leave_running=stage.is_machine,
        # The case's processes start under these too, so a candidate's may not replace any of the case's.
        variables={**definition.variables, **variables},
        stdin=stage.input.folder / _STDIN_FILE if stdin and stdin.kind.has_content else None,
    )
