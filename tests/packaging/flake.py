"""The flake, under a Nix with a store of its own, no network, and a stand-in for nixpkgs.

As a program, it builds the package from the real wheels and runs the demo with it:

    python -m tests.packaging.flake PATH_OF_PYTHON_3.13
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ambit_replay.store.files import remove_tree
from tests.support.programs import PROJECT, require_program

LOCK = json.loads((PROJECT / "nix" / "wheels.json").read_text())
_SOURCES = ("flake.nix", "flake.lock", "nix", "pyproject.toml", "README.md", "LICENSE", "ambit_replay")


class Flake:
    def __init__(self, folder, python=sys.executable):
        self.folder, self.source, self.wheels = folder, folder / "source", folder / "wheels"
        self.source.mkdir()
        subprocess.run(["cp", "-r", *_SOURCES, self.source], cwd=PROJECT, check=True)
        stub = shutil.copytree(Path(__file__).parent / "nixpkgs", folder / "nixpkgs")
        host = {"bash": require_program("bash"), "path": f"{Path(python).parent}:/usr/bin:/bin"}
        (stub / "host.json").write_text(json.dumps({**host, "wheels": str(self.wheels)}))
        self.stubbed = ("--override-input", "nixpkgs", f"path:{stub}", "--no-write-lock-file")
        (folder / "registry.json").write_text('{"version": 2, "flakes": []}')

    def run(self, program, *arguments):
        settings = {
            "experimental-features": "nix-command flakes",
            "store": "local?"
            + "&".join(f"{part}={self.folder / part}" for part in ("store", "state", "log")),
            "flake-registry": self.folder / "registry.json",
            "substituters": "",
            "build-users-group": "",
            "sandbox": "false",
        }
        configuration = "\n".join(f"{name} = {value}" for name, value in settings.items())
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "NIX_CONFIG": configuration}
        command = [require_program(program), *arguments]
        return subprocess.run(command, cwd=self.source, env=variables, capture_output=True, text=True)

    def nix(self, *arguments):
        done = self.run("nix", "--offline", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout


def build_and_run(python):
    folder = Path(tempfile.mkdtemp())
    try:
        flake = Flake(folder, python)
        for wheels in (LOCK["build"], LOCK["systems"]["x86_64-linux"]):
            pins = (f"{'=='.join(file.split('-')[:2])} --hash=sha256:{each}" for file, each in wheels.items())
            (folder / "pins").write_text("\n".join(pins))
            download = ("download", "--quiet", "--no-deps", "--dest", flake.wheels, "-r", folder / "pins")
            subprocess.run([python, "-m", "pip", *download], check=True)
        flake.nix("build", *flake.stubbed, "path:.")
        command = flake.source / "result" / "bin" / "ambit-replay"
        subprocess.run([command, "demo", "-o", folder / "demo"], check=True)
    finally:
        remove_tree(folder)


if __name__ == "__main__":
    build_and_run(sys.argv[1])
