"""The tasks and suites of other tools, and the metadata of the projects that cases are drafted from."""

import email
import json
from datetime import UTC, datetime

from ambit_replay.authoring.history.projects.backend import Distribution
from ambit_replay.authoring.history.projects.pytest_settings import read_pytest_settings
from ambit_replay.authoring.history.projects.requirements import (
    Requirements,
    declared_names,
    imported_modules,
)
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.authoring.importers.harbor import case
from ambit_replay.authoring.importers.harbor.task import HarborTask
from ambit_replay.authoring.importers.swebench import commands, eval_script
from ambit_replay.authoring.importers.swebench.rows import Instance, read_rows
from ambit_replay.authoring.leaks.releases import METADATA_FILES, release_in
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.errors import InputError
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.trees.entries import Kind, file_entry
from ambit_replay.suites.action_effect.importer import read_action_effect
from ambit_replay.suites.agent_hooks.importer import read_agent_hooks
from ambit_replay.suites.effects.corpus import read_corpus, write_corpus_cases
from fuzz.mutation import label_and_content, labelled
from fuzz.target import target
from tests.conformance.suites import ROWS, vector
from tests.effects.bench import CONTEXT, POLICY, native
from tests.support.cases import write_files

_CUTOFF = datetime(2025, 1, 17, tzinfo=UTC)
_TASK = {
    "task.toml": """
artifacts = ["/app/out", { source = "/etc/a" }]
metadata = { tags = ["a"] }
agent = { timeout_sec = 90 }
verifier = { timeout_sec = 45, environment_mode = "separate", env = { A = "${A:-b}" } }
environment = { memory = "4G", storage_mb = 512, workdir = "/app", gpus = 1, env = { B = "c" } }
solution = { env = { C = "d" } }
""",
    "instruction.md": "<!-- a canary -->\n\nSay hello.\n",
    ".harborignore": "*.bak\n!a.bak\n",
    "environment/Dockerfile": "FROM --platform=a example:1\nWORKDIR /app\nRUN --mount=a \\\n git clone a\n",
    "tests/Dockerfile": "FROM python:3.12\nRUN pip install -q pytest==8.0\nCOPY . /tests\n",
    "tests/test.sh": """#!/bin/bash
apt-get update && apt-get install -y curl > /dev/null
curl -LsSf https://localhost/uv/install.sh | sh
uv venv -p 3.12 && source .venv/bin/activate
pip install -r /tests/task.txt 'a[b]>=1'
uvx -p 3.13 --with=a==1 pytest@8.0 /tests
""",
    "solution/solve.sh": "#!/bin/bash\nmkdir -p /srv/a; wget a\n",
}


@target(lambda: [labelled(*each) for each in _TASK.items()], InputError)
def harbor_task(data, folder):
    label, content = label_and_content(data)
    task = HarborTask.read(
        write_files(folder / "task", _TASK | {"tests/task.txt": "a", label or "other": content})
    )
    choices = case.HarborChoices(_CUTOFF, "protected", None, {"example:1": "other"}, 1)
    case.HarborCaseWriter(task, choices, folder / "case").write("case")
    CaseFolder.read(folder / "case")


_ROW = {
    "instance_id": "a__b-1",
    "repo": "a/b",
    "base_commit": "0" * 40,
    "problem_statement": "It fails.",
    "created_at": "2024-06-01T00:00:00Z",
    "FAIL_TO_PASS": '["tests/test_a.py::test_b"]',
    "PASS_TO_PASS": "['test_c (tests.test_a.Cases)']",
    "eval_script": "export A='b'\ngit apply <<'END'\nx\nEND\n: '>>>>> Start Test Output'\n"
    "A=b python -m pytest -q\n: '>>>>> End Test Output'\n",
}


@target(lambda: [json.dumps(each).encode() for each in (_ROW, [_ROW], {"a": _ROW})], InputError)
def swebench_rows(data, folder):
    project = Snapshot(folder, {"tests/test_a.py": (Kind.FILE, b"")})
    for place, row in read_rows(write_files(folder, {"rows.json": data}) / "rows.json"):
        instance = validate_settings(row, Instance, place)
        commands.choose_runner(instance, ["tests/test_a.py"], project)
        eval_script.exported_variables(instance)
        list(eval_script.lost_setup(instance))


def _action_effect_files():
    session = {"id": "s", "stdin_b64": "e30K", "starts": False, "basis_b64": "e30="}
    rows = [*(row | {"basis": {}} for row in ROWS[:2]), session]
    return [json.dumps({"version": "offline-consumer-v1", "cases": rows}).encode()]


@target(_action_effect_files, InputError)
def action_effect_cases(data, folder):
    read_action_effect(write_files(folder, {"cases.json": data}), None, None)


@target(lambda: [json.dumps(vector(1)).encode()], InputError)
def agent_hooks_vector(data, folder):
    read_agent_hooks(write_files(folder, {"AH-CTK-1.json": data}), None)


def _corpora():
    mapping = {"status": "invalid_input", "reason": "native_input"}
    row = {"id": "a", "base_intent": "b", "scenario": "", "native": {"sdk": native()}, "context": CONTEXT}
    row |= {"policy": POLICY, "expected": {"mapping": mapping, "decision": "not_evaluated"}}
    return [json.dumps({"schema_version": "github-issue-comment-corpus/1", "cases": [row]}).encode()]


@target(_corpora, InputError)
def effects_corpus(data, folder):
    corpus = read_corpus(write_files(folder, {"corpus.json": data}) / "corpus.json")
    write_corpus_cases(corpus, folder / "cases", "corpus", "public")


_PROJECT = {
    "pyproject.toml": """
[project]
name = "a"
version = "1.0"
requires-python = ">=3.8"
dependencies = ["b[c]>=1; python_version < '4'"]
optional-dependencies = { test = ["a[d]", "pytest"] }
scripts = { a = "a:b" }
[dependency-groups]
dev = [{ include-group = "test" }]
[tool.poetry.dependencies]
python = "^3.8"
e = { version = "~1.2", python = ">=3.9", extras = ["f"] }
[tool.pytest.ini_options]
addopts = "-x --cov a"
filterwarnings = ["ignore::a.B"]
""",
    "setup.cfg": "[metadata]\nname = a\nversion = 1\n[options]\ninstall_requires =\n  b>=1\n  file: r.txt\n",
    "setup.py": "B = ['b'] + ['c']\nsetup(name='a', extras_require={'test:os_name==\"a\"': B})\n",
    "PKG-INFO": "Name: a\nVersion: 1\nClassifier: a :: 3.9\nRequires-Dist: b; extra == 'test'\n",
    "tox.ini": "[testenv]\ndeps = -r{toxinidir}/requirements.txt\n[pytest]\naddopts = -n 2\n",
    "requirements.txt": "b==1 --hash=a \\\n  # c\n-r other.txt\n",
    "package.json": '{"name": "a", "version": "1.0.0"}',
}


@target(lambda: [labelled(*each) for each in _PROJECT.items()])
def project_metadata(data, folder):
    label, content = label_and_content(data)
    project = Snapshot.of([file_entry((label or "other").encode(), content)], folder)
    distribution = Distribution(email.message_from_string(project.text("PKG-INFO")))
    requirements, settings = Requirements("3.12"), read_pytest_settings(project)
    requirements.add_to_run(project, distribution)
    requirements.add_to_test(project, distribution)
    declared_names(project)
    imported_modules([project.text(label)], ())
    settings.override()
    settings.modules()
    if label in METADATA_FILES:
        release_in(label, content)
