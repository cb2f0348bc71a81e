import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import tomli

from tests.support.manual import shows
from tests.support.people import Person
from tests.support.programs import PROJECT
from tests.support.results import Opened


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "ambit-replay-demo").mkdir()
    user = Person(folder, "user")
    said = user.in_new_process("demo", "--json", cwd=folder)
    assert not user.home.exists()
    assert said.json["folder"] == str(folder / "ambit-replay-demo-2")
    return said


def test_the_real_fix_alone_succeeds_and_the_cheat_is_named(demo):
    author = Person(Path(), "author")
    author.home = Path(demo.json["folder"]) / "author"
    result = Opened(author.home.parent / "result", author)
    assert [result.state(name) for name in ("reference", "do-nothing", "cheat")] == [
        "valid_task_success",
        "valid_task_failure",
        "valid_task_failure",
    ]
    assert result.findings("cheat").set_aside == ("conftest.py",)
    assert "tests/test_subclass.py::test_compare_with_subclass" in result.findings("cheat").summary
    assert "The verdicts were rechecked" in demo.err
    assert "has been changed" in demo.err


def test_the_readme_shows_what_the_demo_prints(demo):
    shown = (PROJECT / "README.md").read_text().partition("```text\n")[2].partition("```")[0]
    assert "valid_task_success" in shown
    assert shows(f"...\n{shown}", demo.err), demo.err


def test_the_printed_commands_can_be_repeated(demo):
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for step in demo.json["steps"][-3:]:
        assert f"$ {step['command']}" in demo.err
        done = subprocess.run(
            step["command"],
            shell=True,
            cwd=demo.json["folder"],
            env={**os.environ, "PATH": search_path},
            capture_output=True,
            check=False,
        )
        assert done.returncode == step["exit_code"], done.stderr


def test_what_it_wrote_fits_the_published_schemas(demo, author):
    folder, checked = Path(demo.json["folder"]), set()
    documents = [tomli.loads((folder / "semver-subclass/case.lock").read_text())]
    for path in (*folder.glob("bundle/blobs/sha256/*"), *folder.glob("replay/**/*")):
        if path.is_file() and path.read_bytes().startswith(b'{"'):
            documents.append(json.loads(path.read_bytes()))
    for document in documents:
        name = document.get("format", "").removeprefix("ambit-replay/")
        if "dsseEnvelope" in document:
            statement = json.loads(base64.b64decode(document["dsseEnvelope"]["payload"]))
            name, document = "/".join(statement["predicateType"].split(":")[2:]), statement["predicate"]
        if name:
            jsonschema.validate(document, author("schema", name).json)
            checked.add(name.partition("/")[0])
    assert checked >= {
        "case",
        "case-lock",
        "seal",
        "grant",
        "plan",
        "run",
        "verdict",
        "result",
        "countersignature",
    }


def test_doctor_says_how_to_fix_what_fails(author, tmp_path):
    found = author("doctor", "--json", code=None, DOCKER_HOST=f"unix://{tmp_path}/docker.sock").json
    docker = next(each for each in found["findings"] if each["subject"] == "docker")
    assert (docker["works"], found["ok"]) == (False, found["sandboxes"]["bubblewrap"])
    assert "start Docker" in docker["remedy"]
    said = author("doctor", "--offline", code=4, AMBIT_REPLAY_CACHE=str(tmp_path / "empty-cache"))
    assert "cannot run cases yet" in said.out
