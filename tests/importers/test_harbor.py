"""What `import harbor` writes and lists. Nothing here builds an image."""

import codecs

import pytest
import tomli

from ambit_replay.authoring.importers.harbor.downloads import (
    RUNNER_PATH,
    ScriptDownloads,
    lines_that_download,
)
from ambit_replay.authoring.importers.harbor.internet import addresses_in
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import walk
from tests.support.cases import CUTOFF, write_files

TASK = {
    "task.toml": "[agent]\ntimeout_sec = 90\n",
    "instruction.md": "<!-- a canary -->\n\nSay café.\n",
    "environment/Dockerfile": "FROM example:1\nWORKDIR /app\n",
    "tests/test.sh": "#!/bin/bash\necho 1 > /logs/verifier/reward.txt\n",
    "solution/solve.sh": "#!/bin/bash\ntrue\n",
}


@pytest.fixture
def convert(author, tmp_path):
    def run(files, *flags):
        task = write_files(tmp_path / "task", TASK | files)
        (case,) = author("import", "harbor", task, "-o", tmp_path / "out", "--json", *flags).json["cases"]
        return tmp_path / "out" / "task", "\n".join(case["lost"])

    return run


def test_settings_carry_over_and_the_rest_is_listed(convert, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-users-own")
    settings = """
        artifacts = ["/app/out", "/etc/nginx"]
        [agent]
        timeout_sec = 90
        [verifier]
        timeout_sec = 45
        [environment]
        memory = "4G"
        storage_mb = 512
        gpus = 1
        mcp_servers = []
        env = { MODE = "${MODE:-fast}", TOKEN = "${TOKEN}" }
        """
    case, lost = convert(
        {
            "task.toml": settings,
            ".harborignore": "*.bak\n",
            "tests/old.bak": "",
            "environment/Dockerfile": 'FROM example:1\nRUN --mount=type=cache make\nENTRYPOINT ["serve"]\n',
            "environment/docker-compose.yaml": "services: {}\n",
            "solution/solve.sh": "pip install rich\necho x > /etc/motd\necho y > /app/y\n",
        }
    )
    text = (case / "case.toml").read_text()
    table = tomli.loads(text)
    assert table["budget"] == {"seconds": 90, "memory": "4GiB", "disk": "512MiB"}
    assert (table["oracle"]["seconds"], table["variables"]) == (45, {"MODE": "fast"})
    assert (case / "input/task.md").read_text() == "Say café.\n"
    assert not (case / "oracle/tests/old.bak").exists()
    named = [
        "gpus",
        "env.TOKEN",
        "/etc/nginx",
        "BuildKit",
        "ENTRYPOINT",
        "compose",
        "install rich",
        "/etc/motd",
    ]
    assert [word for word in named if word not in lost or word not in text] == []
    assert [word for word in ("mcp_servers", "/app/out", "/app/y", "the-users-own") if word in text] == []


def test_an_image_replaces_the_environment_and_keeps_its_working_folder(convert):
    case, _ = convert({"environment/Dockerfile": "FROM a\nRUN make\nWORKDIR /srv\n"}, "--image", "mine:2")
    recipe = (case / "environment/Dockerfile").read_text()
    assert recipe.startswith("FROM mine:2\nWORKDIR /srv\n")
    assert "RUN make" not in recipe


def test_what_the_tests_install_moves_into_the_image(convert):
    script = "apt-get update && apt-get install -y jq\npip install -q -r /tests/needs.txt\n"
    case, lost = convert({"tests/test.sh": script, "tests/needs.txt": "pytest == 8.3.4  # why\n"})
    recipe = (case / "environment/Dockerfile").read_text()
    assert "install -y jq\n" in recipe
    assert "pip install pytest==8.3.4\n" in recipe
    assert "will find no network" not in lost


@pytest.mark.parametrize(
    ("script", "runs", "python", "isolated"),
    [
        (
            "uvx \\\n -p 3.13 \\\n -w pytest==8.4.1 \\\n pytest -q",
            "pytest -q",
            "3.13",
            {"pytest==8.4.1", "pytest"},
        ),
        ("uvx pytest@8.4.1 -q", "pytest -q", None, {"pytest==8.4.1"}),
        ("uv run --with='rich>=13' python t.py", "python t.py", None, {"rich>=13"}),
        (
            "uv venv .t\nsource .t/bin/activate\nuv pip install pytest\nuv run pytest",
            "pytest",
            None,
            {"pytest"},
        ),
        ("uv init\nuv add pytest numpy\nuv run pytest -rA", "pytest -rA", None, {"pytest", "numpy"}),
    ],
)
def test_the_ways_of_fetching_a_runner_with_uv(script, runs, python, isolated):
    downloads = ScriptDownloads(lambda path: None)
    rewritten = downloads.without_downloads(script)
    assert rewritten.splitlines()[-1] == f"env {RUNNER_PATH} {runs}"
    assert (downloads.python, set(downloads.isolated)) == (python, isolated)
    assert lines_that_download(rewritten) == []


@pytest.mark.parametrize(
    "line",
    ["pip install -e .", "pip install rich && make", "apt-get install -y $EXTRA", "uvx --isolated pytest x"],
)
def test_a_download_that_is_not_understood_stays_and_is_listed(line):
    downloads = ScriptDownloads(lambda path: None)
    assert downloads.without_downloads(line) == line
    assert downloads.isolated + downloads.pip + downloads.apt == []
    assert lines_that_download(line) == [f"`{line}`"]


def test_files_as_windows_saves_them_give_the_same_case(author, tmp_path):
    digests = set()
    for name, mark, encoding in (("a", b"", None), ("b", codecs.BOM_UTF8, "utf-8"), ("c", b"", "utf-16")):
        saved = {
            path: mark + text.replace("\n", "\r\n").encode(encoding) if encoding else text
            for path, text in TASK.items()
        }
        task = write_files(tmp_path / name / "my task", saved)
        author("import", "harbor", task, "-o", tmp_path / name / "out", "--cutoff", CUTOFF)
        digests.add(tree_digest(walk(tmp_path / name / "out" / "my-task")))
    assert len(digests) == 1


def test_a_task_that_cannot_be_a_case_is_skipped_with_its_reason(author, tmp_path):
    tasks, out = tmp_path / "tasks", tmp_path / "out"
    for name, files in {
        "good": {},
        "other/good": {},
        "steps": {"task.toml": '[[steps]]\nname = "one"\n'},
        "windows": {"task.toml": '[environment]\nos = "windows"\n'},
        "mistyped": {"task.toml": '[agent]\ntimeout_sec = "soon"\n'},
        "linked": {},
    }.items():
        write_files(tasks / name, TASK | files)
    (tasks / "linked/instruction.md").unlink()
    (tasks / "linked/instruction.md").symlink_to(write_files(tmp_path, {"own": "private"}) / "own")
    skipped = author("import", "harbor", tasks, "-o", out, "--json", code=1).json["skipped"]
    causes = ["leads out of the task", "agent.timeout_sec", "several steps", "for windows"]
    assert all(cause in task["reason"] for cause, task in zip(causes, skipped, strict=True))
    assert sorted(path.name for path in out.iterdir()) == ["good", "good-2"]
    assert "already holds" in author("import", "harbor", tasks, "-o", out, code=2).err
    assert "several steps" in author("import", "harbor", tasks / "steps", "-o", tmp_path / "none", code=2).err
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("script", "wanted"),
    [
        ("cd /app && sudo wget -q \\\n  https://a.example/x.tar", "https://a.example/x.tar"),
        (
            'BASE="https://a.example"\nx=$(curl -H "Origin: https://b.example" "${BASE}/x")',
            "https://a.example/x",
        ),
        ("git -C /app clone git@a.example:me/x.git", "git@a.example:me/x.git"),
        ('pip install "x @ git+https://a.example/x.git"', "https://a.example/x.git"),
        ('url = "https://a.example/x"\nrequests.get(\n    url, timeout=3)', "https://a.example/x"),
        ('run([\n "git",\n "clone",\n "https://a.example/x",\n])', "https://a.example/x"),
        ("curl http://localhost:80/x http://10.0.0.2/x http://web/x http://$HOST/x", None),
        ('# curl https://a.example\necho "then; curl https://a.example"', None),
        ("curl https://a.example/x || true", None),
        ("pip install -i https://a.example/simple x; apt-get install -y curl", None),
        ("PREFIX x: <http://a.example/x#>\ngit remote add origin https://a.example/x", None),
    ],
)
def test_an_address_counts_only_where_it_is_public_and_fetched(script, wanted):
    assert list(addresses_in(script, {})) == ([wanted] if wanted else [])


def test_a_task_that_needs_the_internet_is_skipped_with_the_address(author, tmp_path):
    fetches = {"solution/solve.sh": "curl -O https://a.example/data.csv\n"}
    model = {"tests/test_it.py": 'Model.from_pretrained("team/small")\n'}
    for name, files in {
        "a": fetches,
        "b": model,
        "c": {"instruction.md": "Download the talk at https://a.example/talk. Then sum it up.\n"},
        "cached": model | {"environment/Dockerfile": "FROM example:1\nRUN hf download team/small\n"},
        "offline": fetches | {"task.toml": '[environment]\nnetwork_mode = "no-network"\n'},
    }.items():
        write_files(tmp_path / "tasks" / name, TASK | files)
    report = author("import", "harbor", tmp_path / "tasks", "-o", tmp_path / "out", "--json", code=1).json
    assert [case["name"] for case in report["cases"]] == ["cached", "offline"]
    wanted = [
        "solution/solve.sh wants https://a.example/data.csv.",
        "tests/test_it.py wants team/small from",
        "instruction.md wants https://a.example/talk. ",
    ]
    assert all(text in task["reason"] for text, task in zip(wanted, report["skipped"], strict=True))
