"""What `import harbor` writes and lists. Nothing here builds an image."""

import codecs

import pytest
import tomli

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


def settings_of(case):
    return tomli.loads((case / "case.toml").read_text())


@pytest.mark.parametrize("flags", [("--image", "{}"), ("--replace-image", "example:1={}")])
@pytest.mark.parametrize("name", ["local:2", "docker-daemon:local:2"])
def test_a_local_image_may_be_named_as_in_a_case(convert, flags, name):
    case, _ = convert({}, *(flag.format(name) for flag in flags))
    assert (case / "environment/Dockerfile").read_text().startswith("FROM local:2\n")


def test_a_task_with_no_limits_gets_more_than_the_usual_budget(convert):
    case, _ = convert({})
    assert settings_of(case)["budget"] == {"seconds": 90, "memory": "8GiB", "disk": "10GiB"}


def test_settings_carry_over_and_the_rest_is_listed(convert, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-users-own")
    settings = """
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
            "tests/test_up.py": 'run(["ps", "aux"])\n',
            "environment/Dockerfile": "FROM example:1\nRUN --mount=type=cache make\nUSER dev\n",
            "environment/docker-compose.yaml": "services: {}\n",
            "solution/solve.sh": "pip install rich\nnpm install left-pad\n",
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
        "BuildKit",
        "not `dev`",
        "compose",
        "test_up.py looks for",
        "install left-pad",
    ]
    assert [word for word in named if word not in lost or word not in text] == []
    assert [word for word in ("mcp_servers", "install rich", "the-users-own") if word in text] == []


def test_an_image_replaces_the_environment_and_keeps_its_working_folder(convert):
    case, _ = convert({"environment/Dockerfile": "FROM a\nRUN make\nWORKDIR /srv\n"}, "--image", "mine:2")
    recipe = (case / "environment/Dockerfile").read_text()
    assert recipe.startswith("FROM mine:2\nWORKDIR /srv\n")
    assert "RUN make" not in recipe


def test_a_test_script_loses_only_the_installer_of_uv(convert):
    script = """\
        apt-get update && apt-get install -y curl jq
        curl -LsSf https://a.example/uv/0.9.5/install.sh | sh && echo done
        source "$HOME/.local/bin/env"
        ~/.local/bin/uvx \\
          -p 3.12 -w pytest==8.4.1 pytest /tests
        """
    case, lost = convert({"tests/test.sh": "bash /tests/setup.sh\n", "tests/setup.sh": script})
    assert (case / "oracle/tests/setup.sh").read_text().splitlines() == [
        "apt-get update && apt-get install -y curl jq",
        "true && echo done",
        "true",
        "uvx \\",
        "  -p 3.12 -w pytest==8.4.1 pytest /tests",
    ]
    assert settings_of(case)["environment"]["oracle_packages"] == ["uv", "python=3.12"]
    assert "no mirror" not in lost


@pytest.mark.parametrize(("test", "is_kept"), [("# curl", False), ('run(["curl", "localhost"])', True)])
def test_curl_is_not_installed_for_the_installer_alone(convert, test, is_kept):
    script = (
        "apt-get update\napt-get install -y curl\ncurl -s https://a.example/uv/install.sh | sh\nuvx pytest\n"
    )
    case, _ = convert({"tests/test.sh": script, "tests/test_it.py": test})
    assert ("apt-get" in (case / "oracle/tests/test.sh").read_text()) == is_kept


NO_NETWORK = {"task.toml": '[environment]\nnetwork_mode = "no-network"\n'}


@pytest.mark.parametrize(
    ("files", "mirrors"),
    [
        ({}, ["debian", "pypi"]),
        ({"instruction.md": "Fix the conda environment.\n"}, ["conda-forge", "debian", "pypi"]),
        (NO_NETWORK | {"solution/solve.sh": "pip install rich\n"}, None),
        ({"task.toml": '[agent]\nnetwork_mode = "no-network"\n'}, None),
        (NO_NETWORK | {"tests/test.sh": "# apt-get update\npip3 -q install pytest\n"}, ["pypi"]),
    ],
)
def test_the_mirrors_follow_the_tasks_network(convert, files, mirrors):
    table = settings_of(convert(files)[0])
    assert (table["scope"], table.get("mirrors")) == ("machine", mirrors)
    assert "oracle_packages" not in table["environment"]


def test_a_separate_verifiers_installs_run_before_its_tests(convert):
    recipe = "FROM python:3.12-slim\nRUN uv pip install --system pytest\nRUN make data\nCOPY . /tests/\n"
    case, lost = convert(
        {"task.toml": '[verifier]\nenvironment_mode = "separate"\n', "tests/Dockerfile": recipe}
    )
    setup = (case / "oracle/setup.sh").read_text()
    assert "uv pip install pytest" in setup
    assert ("make data" in setup, "make data" in lost) == (False, True)
    assert settings_of(case)["environment"]["oracle_packages"] == ["uv", "python=3.12"]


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
