"""The `nix` source: a flake's output and all that it refers to."""

import json
import shutil
import subprocess
from pathlib import Path

from ambit_replay.environments.build_context import local_flake
from ambit_replay.environments.images.flatten import Imported
from ambit_replay.environments.request import LockRequest
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.files import partial_path, remove_tree
from ambit_replay.store.trees.entries import walk, write_entries

_SYSTEMS = {"linux/amd64": "x86_64-linux", "linux/arm64": "aarch64-linux"}
# A build never runs bare on the host, and a flake has no say in that.
_SETTINGS = {
    "extra-experimental-features": "nix-command flakes",
    "sandbox": "true",
    "sandbox-fallback": "false",
    "accept-flake-config": "false",
}
_LOG_LINES = 30


def build_flake(reference: str, request: LockRequest, builder: TreeBuilder, scratch: Path) -> Imported:
    """Build a Nix flake, and add its output and dependencies to a tree."""
    work = partial_path(scratch.resolve())
    try:
        installable = reference
        if folder := local_flake(reference, request.folder):
            # Nix copies a flake's whole folder into a store that every user can read.
            write_entries(request.context(folder / "flake.nix").entries(), work / "flake")
            installable = f"path:.#{reference.partition('#')[2] or 'default'}"
        (work / "flake").mkdir(parents=True, exist_ok=True)
        nix = _Nix(reference, work / "flake")
        [built] = json.loads(nix.run("build", "--no-write-lock-file", "--no-link", "--json", installable))
        system = nix.run(
            "eval", "--no-write-lock-file", "--raw", "--apply", "built: built.system", installable
        )
        if system not in (_SYSTEMS[request.platform], "builtin"):
            raise InputError(
                f"The flake {reference} builds for {system}, not {request.platform}.",
                f"Name the output in full, such as FLAKE#packages.{_SYSTEMS[request.platform]}.default.",
            )
        outputs = [path for _, path in sorted(built["outputs"].items())]
        # The store may be another machine's, or not at /nix, so Nix itself hands the files over.
        nix.run("copy", "--no-check-sigs", "--to", str(work / "closure"), *outputs)
        builder.lay(walk(work / "closure/nix/store", skip=lambda path: path == b".links"), b"nix/store")
        return Imported(
            built["outputs"].get("out", outputs[0]), {"PATH": ":".join(f"{path}/bin" for path in outputs)}
        )
    finally:
        remove_tree(work)


class _Nix:
    def __init__(self, reference: str, folder: Path) -> None:
        program = shutil.which("nix")
        if program is None:
            raise MachineError(
                f"The environment {reference} needs Nix to be locked, and `nix` is not on the PATH.",
                "Install Nix 2.8 or later. Once the case is sealed, it runs without.",
            )
        self._command = [program, *(word for item in _SETTINGS.items() for word in ("--option", *item))]
        self._reference = reference
        self._folder = folder

    def run(self, *arguments: str) -> str:
        done = subprocess.run(
            [*self._command, *arguments],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            log = "\n".join(done.stderr.splitlines()[-_LOG_LINES:])
            raise InputError(
                f"`nix {arguments[0]}` failed on {self._reference}:\n{log}",
                "Check that `nix build --option sandbox true` builds it.",
            )
        return done.stdout
