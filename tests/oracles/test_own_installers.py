"""The two programs that stand between an oracle and its installers. Each runs here without a sandbox."""

import marshal
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ambit_replay.oracles.tools import inside
from tests.environments.helpers import wheel_files, zip_of
from tests.support.cases import write_files

INSIDE = Path(inside.__file__).parent
UV = Path(sys.executable).with_name("uv")
SHOWS_PREFIX = "python -c 'import sys; print(sys.prefix)'"


@pytest.fixture
def with_uv(tmp_path):
    """Runs a script in `work`, with the real uv behind the wrapper, and gives the lines that it prints."""
    home, work = tmp_path / "home", write_files(tmp_path / "work", {"pyproject.toml": "not TOML ["})

    def run(script, **values):
        values = {"uv": UV, "home": home, "environment": home / "system", **values}
        heading = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in values.items())
        write_files(home, {"bin/uv": f"#!/bin/bash\n{heading}\n{(INSIDE / 'uv.sh').read_text()}"})
        (home / "bin/uv").chmod(0o755)
        shutil.copy(home / "bin/uv", home / "bin/uvx")
        variables = {
            "PATH": f"{home}/bin:/usr/bin:/bin",
            "UV_CACHE_DIR": f"{home}/cache",
            "UV_NO_CONFIG": "1",
            "UV_OFFLINE": "1",
            "UV_PROJECT_ENVIRONMENT": f"{home}/environments/project",
            "PYTHON": os.path.realpath(sys.executable),
        }
        return subprocess.check_output(["bash", "-ec", script], cwd=work, env=variables, text=True).split()

    return run


def test_an_environment_is_made_in_private_and_run_without_the_candidates_project(with_uv, tmp_path):
    write_files(tmp_path / "work", {".t/planted": ""})
    said = with_uv(f"uv venv -p $PYTHON --prompt x .t; source .t/bin/activate; uv run {SHOWS_PREFIX}")
    private = f"{tmp_path}/home/environments{tmp_path / 'work'}/.t"
    assert said == [private] == [os.readlink(tmp_path / "work/.t")]
    assert not (tmp_path / "work/.t/planted").exists()


def test_a_tool_starts_without_the_machines_shell(with_uv, tmp_path):
    files = wheel_files("checker", "1.0", {"checker.py": "import sys\nmain = lambda: print(*sys.argv[1:])\n"})
    files["checker-1.0.dist-info/entry_points.txt"] = "[console_scripts]\nchecker = checker:main\n"
    write_files(tmp_path / "work", {"checker-1.0-py3-none-any.whl": zip_of(files)})
    # The lines that uv puts in such a script for /bin/sh need `dirname`, which this PATH lacks.
    script = f"PATH={tmp_path}/home/bin; uvx -q -p $PYTHON -f . checker@1.0 -p one\n"
    script += "uv tool run --python=$PYTHON --find-links . --from checker==1.0 checker two"
    assert with_uv(script) == ["-p", "one", "two"]


def test_the_system_is_the_oracles_own_environment(with_uv, tmp_path):
    record = "lib/python{}.{}/site-packages/own-1.dist-info/METADATA".format(*sys.version_info)
    with_uv(f"uv venv -p $PYTHON {tmp_path}/home/system")
    write_files(tmp_path / "home/system", {record: "Metadata-Version: 2.1\nName: own\nVersion: 1\n"})
    assert with_uv("uv pip freeze --system") == ["own==1"]


def test_the_roots_project_goes_before_an_active_environment_unless_that_is_asked_for(with_uv, tmp_path):
    project = tmp_path / "home/python1"
    script = f"uv venv -p $PYTHON {project}; uv venv -p $PYTHON .t; source .t/bin/activate\n"
    script += f"uv run {SHOWS_PREFIX}; uv run --no-project {SHOWS_PREFIX}"
    first, second = with_uv(script, project=tmp_path / "work", project_environment=project)
    assert (first, Path(second).name) == (str(project), ".t")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has Landlock.")
def test_a_package_manager_can_change_the_machine_but_not_the_oracles_files(tmp_path):
    # The rules go by top-level folder, so /dev stands for one of the oracle's.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as private:
        write_files(Path(private), {"test": "hidden\n", "named.deb": "named\n"})
        settings = {"copy": "/none", "home": "/none", "mounts": ["/dev"], "variables": {}, "tool_folders": []}
        write_files(tmp_path, {"settings": marshal.dumps(settings)})
        shutil.copytree(INSIDE, tmp_path / "tools")
        script = f"cat $0; cat {private}/test; echo 1 > {private}/reward; rm {private}/test; echo > installed"
        start = [sys.executable, "-S", "-c", "from tools import confine; confine.main()"]
        done = subprocess.run(
            [*start, "sh", "-c", script, f"{private}/named.deb"], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.stdout, done.returncode) == ("named\n", 0), done.stderr
        assert sorted(os.listdir(private)) == ["named.deb", "test"]
    assert (tmp_path / "installed").exists()
