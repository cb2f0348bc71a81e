"""The shipped case whose candidate installs a web server with apt, from its Containerfile to a replay."""

import os
import shutil
import subprocess

import pytest

from tests.support.programs import PROJECT, debian_base, require_docker, require_program


@pytest.fixture
def case(cache, tmp_path):
    """A copy of the case, on a Debian base that is made here, so that no registry is needed."""
    docker, image = require_docker(), f"ambit-replay-test:{os.getpid()}"
    subprocess.run([docker, "import", debian_base(cache), image], check=True)
    copy = shutil.copytree(PROJECT / "examples/cases/web-server", tmp_path / "web-server")
    recipe = copy / "environment/Containerfile"
    recipe.write_text(recipe.read_text().replace("debian:bookworm-slim", image))
    yield copy
    subprocess.run([docker, "image", "rm", image], check=True)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_it_passes_its_check_and_a_stranger_replays_its_kit_with_no_route(case, author, person, tmp_path):
    check = author("case", "check", case, "--repeat", 1, "--json").json
    assert {each["name"]: each["verdicts"] for each in check["controls"]} == {
        "nothing": ["fail"],
        "reference": ["pass"],
        "serves-private-files": ["fail"],
    }

    result, kit = tmp_path / "result", tmp_path / "kit"
    author("run", case, "-c", case / "controls/reference", "-o", result)
    assert "nginx: master process" in author("show", result).out
    assert author("judge", result, "--offline", "--json").states == {"reference": "valid_task_success"}
    author("export", result, "-o", kit)

    # A user namespace would have too few ids for nginx's own user, so root makes the network namespace.
    no_route = [require_program("unshare"), "--net"]
    if os.getuid():
        as_us = [f"--reuid={os.getuid()}", f"--regid={os.getgid()}", "--init-groups"]
        no_route = [require_program("sudo"), "--preserve-env", *no_route, require_program("setpriv"), *as_us]
    replay = ("replay", kit, "--trust", author.key, "-o", tmp_path / "replay", "--json")
    empty_cache = {"AMBIT_REPLAY_CACHE": str(tmp_path / "empty-cache")}
    found = person("stranger").in_new_process(*replay, prefix=no_route, **empty_cache).json
    assert (found["endorses"], found["own_result"], found["verdicts"]) == (True, False, "rechecked")
    assert found["runs"][0]["same_files"], found["first_difference"]
