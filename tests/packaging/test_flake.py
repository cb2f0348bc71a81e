import json
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from ambit_replay.store.files import remove_tree
from tests.packaging.flake import LOCK, Flake
from tests.support.programs import PROJECT


@pytest.fixture(scope="module")
def flake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flake")
    yield Flake(folder)
    remove_tree(folder)


def test_it_parses_and_its_lock_agrees_with_its_inputs(flake):
    parsed = flake.run("nix-instantiate", "--parse", "flake.nix", "nix/package.nix")
    assert parsed.returncode == 0, parsed.stderr
    metadata = json.loads(flake.nix("flake", "metadata", "--json", "--no-update-lock-file", "path:."))
    assert metadata["locks"] == json.loads((PROJECT / "flake.lock").read_text())


def test_every_output_instantiates_and_the_shell_builds(flake):
    flake.nix("flake", "check", *flake.stubbed, "path:.")
    app = flake.nix("eval", "--raw", *flake.stubbed, "path:.#apps.x86_64-linux.default.program")
    assert app.endswith("/bin/ambit-replay")
    flake.nix("build", "--no-link", *flake.stubbed, "path:.#devShells.x86_64-linux.default")


@pytest.mark.parametrize("system", LOCK["systems"])
def test_the_locked_wheels_meet_the_dependencies(system):
    versions = dict(parse_wheel_filename(file)[:2] for file in LOCK["systems"][system])
    wanted = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    for each in map(Requirement, wanted):
        version = versions.get(canonicalize_name(each.name))
        assert version and version in each.specifier, f"{each} is not locked: run scripts/lock-wheels"  # noqa: PT018
