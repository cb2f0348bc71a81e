"""Unpacking what a case and a candidate need, and describing the candidate's job."""

from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.verify import VerifiedCase
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.candidate import MODEL_VARIABLE
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Job, Mount
from ambit_replay.sandbox.case_setup import CaseSetup, limits_of
from ambit_replay.store.trees.entries import entry_below

CANDIDATE_PREFIX = "/opt/candidate"
_STDIN_FILE = "stdin"


def stage_of(case: VerifiedCase, runtime: Runtime) -> CaseSetup:
    """Unpack what a case's jobs need. Raises `MachineError` if its environment is unavailable."""
    definition, contents = case.definition, case.contents
    sandbox = runtime.sandbox(definition.platform)
    return CaseSetup(
        sandbox=sandbox,
        root=runtime.environments.with_bytecode(contents.environment, case.blobs, lambda: sandbox),
        variables={**definition.environment.variables, **definition.variables},
        processes=definition.processes,
        base=runtime.trees.provide_archive(
            contents.base, case.blobs, f"The base state of the case {contents.name}"
        ),
        input=runtime.trees.provide_archive(
            contents.input, case.blobs, f"The input bundle of the case {contents.name}"
        ),
        is_machine=definition.scope == "machine",
    )


def candidate_job(
    case: VerifiedCase, stage: CaseSetup, candidate: Candidate, budget: Budget, runtime: Runtime
) -> Job:
    """Describe the candidate's job. The caller adds what is to be captured."""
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
        mounts.append(Mount(CANDIDATE_PREFIX, own, secret=False))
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
        # The case's processes start under these too, so a candidate's may not replace any of the case's.
        variables={**definition.variables, **variables},
        stdin=stage.input.folder / _STDIN_FILE if stdin and stdin.kind.has_content else None,
    )
