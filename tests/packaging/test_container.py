"""The guide to a witnessed leaderboard, with its witness in the image that the Containerfile builds."""

import os
import re
import subprocess

import pytest

from tests.support.manual import follow_guide, sessions
from tests.support.programs import PROJECT, debian_base, require_docker


@pytest.fixture
def name(cache):
    """The name of a fresh image, and of the one container that may be made from it."""
    docker, name = require_docker(), f"ambit-replay-test-{os.getpid()}"
    subprocess.run([PROJECT / "scripts/build-container", name, debian_base(cache).parent], check=True)
    yield name
    subprocess.run([docker, "rm", "--force", name], check=False)
    subprocess.run([docker, "image", "rm", name], check=True)


@pytest.mark.timeout(1800)
def test_the_witness_guide_works_from_the_containerfile(name, author, tmp_path):
    text = (PROJECT / "docs/how-to/run-a-witness.md").read_text()
    (in_docker,) = re.findall(r"(?m)^docker run .*", text.replace("\\\n", " "))
    in_docker = in_docker.replace("--name witness", f"--name {name}").replace(" ambit-replay ", f" {name} ")
    steps = [
        (in_docker if "witness serve" in command else command, shown) for command, shown in sessions(text)
    ]
    assert (in_docker, "") in steps
    follow_guide(steps, author, tmp_path)
