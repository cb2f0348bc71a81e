"""Tests whether this machine can run cases: the `doctor` command."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.context import CommandContext
from ambit_replay.errors import AmbitReplayError, InputError, MachineError
from ambit_replay.formats.budget import Budget
from ambit_replay.options import Options
from ambit_replay.sandbox.base import Job, Mount
from ambit_replay.sandbox.case_setup import limits_of
from ambit_replay.sandbox.select import SandboxKind, open_sandbox

_LEAST_FREE_BYTES = 2 * 2**30
_SANDBOXES: tuple[SandboxKind, ...] = ("bubblewrap", "docker")
_OPTIONAL_PROGRAMS = {"git": "`case from-git`", "nix": "sealing a `nix` environment"}


@dataclass(frozen=True)
class Finding:
    """The outcome of one of `doctor`'s tests."""

    subject: str
    works: bool
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class Diagnosis:
    """All that `doctor` found.

    `ok` means that cases can be run here: all that is needed works, and so does one sandbox.
    """

    ok: bool
    sandboxes: dict[str, bool]
    findings: tuple[Finding, ...]


def doctor(*, options: Options | None = None) -> Diagnosis:
    """Test what this machine needs in order to run a case, and say how to fix what fails.

    Args:
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        needed = [
            _try("home", lambda: _writable(context.home.path, "AMBIT_REPLAY_HOME")),
            _try("cache", lambda: _writable(context.options.cache_folder(), "AMBIT_REPLAY_CACHE")),
            _try("key", lambda: _key(context)),
            _try("trust", lambda: _trust(context)),
            _try(
                "environments",
                lambda: f"a Python environment is in {context.runtime.tools.python().folder.parent}",
            ),
        ]
        sandboxes = [_try_sandbox(kind, context) for kind in _SANDBOXES]
        machines = _try("machine cases", lambda: _open_a_machine(context))
        programs = [_program(name, use) for name, use in _OPTIONAL_PROGRAMS.items()]
        return Diagnosis(
            ok=all(each.works for each in needed) and any(each.works for each in sandboxes),
            sandboxes={each.subject: each.works for each in sandboxes},
            findings=(*needed, *sandboxes, machines, *programs),
        )


def _try(subject: str, attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, attempt())
    except OSError as error:
        problem: AmbitReplayError = MachineError.from_os_error(error)
    except AmbitReplayError as error:
        problem = error
    return Finding(subject, False, problem.message, problem.remedy)


def _writable(folder: Path, variable: str) -> str:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    remedy = f"Fix that, or set {variable} to another folder."
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise MachineError(f"{folder} cannot be written to: {error.strerror}.", remedy) from None
    free = shutil.disk_usage(nearest).free
    if free < _LEAST_FREE_BYTES:
        raise MachineError(f"{folder} has only {free / 2**30:.1f} GiB free.", remedy)
    return f"{folder}, with {free / 2**30:.0f} GiB free"


def _key(context: CommandContext) -> str:
    identity = context.keyring.existing_identity()
    return identity.signer if identity else "none yet; the first command that signs will make one"


def _trust(context: CommandContext) -> str:
    try:
        context.keyring.verifier()
    except InputError as error:
        raise InputError(f"Nothing can be verified: {error.message}", error.remedy) from None
    return "`ambit-replay trust list` shows whom you trust"


def _try_sandbox(kind: SandboxKind, context: CommandContext) -> Finding:
    def run_a_job() -> str:
        sandbox = open_sandbox(kind, context.runtime.tools, context.home.new_folder())
        try:
            command, mounts = ["/bin/sh", "-c", "echo sealed > note"], [Mount("/workspace", writable=True)]
            outcome = sandbox.run(Job(context.runtime.tools.python(), command, limits_of(Budget()), mounts))
        finally:
            sandbox.close()
        if outcome.exit_code != 0:
            raise MachineError(f"A trivial job failed in it: {outcome.stderr.kept.decode(errors='replace')}")
        unheld = [
            f"{limit} {how}" for limit, how in sandbox.record.enforcement.items() if "not enforced" in how
        ]
        return "; ".join([f"{sandbox.record.version} ran a job and passed the seal probe", *unheld])

    return _try(kind, run_a_job)


def _open_a_machine(context: CommandContext) -> str:
    # Opening it runs a trial job.
    name = context.runtime.machine_sandbox().record.name
    return f'cases with scope = "machine" run on {name}'


def _program(name: str, use: str) -> Finding:
    if path := shutil.which(name):
        return Finding(name, True, path)
    return Finding(
        name, False, f"It is not installed, and only {use} needs it.", f"Install {name} if you need that."
    )
