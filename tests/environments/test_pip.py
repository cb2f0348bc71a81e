import dataclasses
import functools
import json

import pytest

from ambit_replay.environments import builder
from ambit_replay.environments.assembly.root import laid_out
from ambit_replay.environments.build import conda_lock
from ambit_replay.environments.build.pip_lock import add_pip
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.manager import Environments
from ambit_replay.environments.pip.index import MIRROR_VARIABLE, wanted_file
from ambit_replay.errors import InputError
from ambit_replay.formats.environment import IndexFile
from ambit_replay.store.files import remove_tree
from ambit_replay.store.trees.archives import tree_digest
from tests.environments.helpers import FolderHandler, ask, listening, run, sha256, tar_of, wheel_files

SITE = "lib/python3.12/site-packages"
SCRIPT = "[console_scripts]\napp = app:main\n"


@pytest.fixture
def tiny_python(channel):
    """Enough of a Python for choosing and installing wheels, which never runs it."""
    channel.add("python", "3.12.8", {"bin/python": b"#!", f"{SITE}/Given-1.0.dist-info/METADATA": b""})
    channel.add("libstdcxx-ng", "1", {})


def test_the_best_wheel_for_the_environment_is_locked(tiny_python, index, empty, tmp_path):
    for tag in (
        "py3-none-any",
        "cp311-cp311-manylinux1_x86_64",
        "cp312-cp312-manylinux_2_34_x86_64",
        "cp312-abi3-manylinux2014_x86_64",
    ):
        index.add_wheel("app", "1.0", {}, tag=tag, requires=["given", "old; python_version < '3.12'"])
    for version in ("1.0", "2.0"):
        index.add_wheel("given", version, {})
    lock = empty.lock(ask(tmp_path, candidate=True, pip=["app"]))
    assert [wheel.filename for wheel in lock.wheels] == ["app-1.0-cp312-abi3-manylinux2014_x86_64.whl"]
    assert b"127.0.0.1" not in lock.to_bytes()


def test_a_wheel_installs_to_the_same_bytes_everywhere(tiny_python, index, empty, tmp_path):
    files = {"app.py": "", "app-1.0.data/scripts/raw": "#!python -u\n", "app-1.0.data/data/share/a": "a"}
    index.add_wheel("app", "1.0", files, entry_points=SCRIPT)
    request = ask(tmp_path, candidate=True, pip=["app"])
    tree = Environments(tmp_path / "other").provide(empty.lock(request), request.blobs)
    assert (tree.folder / "bin/raw").read_text() == "#!/opt/candidate/bin/python -u\n"
    assert "../../../share/a,sha256=" in (tree.folder / SITE / "app-1.0.dist-info/RECORD").read_text()
    # Layout 1 is fixed: if this moves, every lock with a wheel has stopped working.
    assert tree.digest == "sha256:997e8e8da513fb10872fdc796a73049bd64d0c8dec78ba9f15127571a21d81eb"


@pytest.mark.parametrize(
    ("file", "assemblies"),
    [("scripts/app", 1), ("scripts/grep", 2), ("data/share/zoneinfo/UTC", 1), ("data/ssl/cacert.pem", 1)],
)
def test_a_root_with_wheels_is_the_same_however_it_is_made(
    tiny_python, channel, index, empty, tmp_path, monkeypatch, file, assemblies
):
    channel.add("grep", "1", {"bin/grep": b"#!"})
    index.add_wheel("app", "1.0", {"app.py": "", f"app-1.0.data/{file}": "wheel"})
    request = ask(tmp_path, candidate=True, pip=["app"], packages=["grep"])
    beside = empty.lock(request)
    grep, *others = beside.packages
    lock = beside.model_copy(update={"placement": "root", "tools": (grep,), "packages": tuple(others)})
    assembled = []
    monkeypatch.setattr(builder, "laid_out", lambda *given: assembled.append(given[0]) or laid_out(*given))
    found = builder.Builder(empty)._with_root(lock, request.blobs)
    with laid_out(lock, request.blobs, Downloads(empty.cache), tmp_path) as whole:
        assert found.root == tree_digest(whole.entries())
    assert (len(assembled), bool(assembled[-1].wheels)) == (assemblies, file != "scripts/app")


def test_many_wheels_are_found_and_fetched_over_few_connections(index, tmp_path, monkeypatch):
    names, connections = [f"app{number}" for number in range(30)], []
    for name in names:
        index.add_wheel(name, "1.0", {})

    class KeptAlive(FolderHandler):
        protocol_version = "HTTP/1.1"

        def setup(self):
            connections.append(self.client_address)
            super().setup()

    wheels = [
        IndexFile(name=name, version="1.0", filename=path.name, sha256=sha256(path.read_bytes()))
        for name in names
        for path in index.folder.rglob(f"{name}-1.0-*.whl")
    ]
    downloads = Downloads(tmp_path / "cache")
    with listening(functools.partial(KeptAlive, directory=index.folder)) as server:
        monkeypatch.setenv(MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        downloads.fetch([wanted_file(wheel) for wheel in wheels])
    assert sum(downloads.path(wheel.sha256).is_file() for wheel in wheels) == 30
    assert len(connections) <= 8


def test_a_wheel_cannot_write_outside_its_place(tiny_python, index, empty, tmp_path):
    index.add_wheel("app", "1.0", {"../../../../etc/passwd": ""})
    with pytest.raises(InputError, match="cannot be installed"):
        empty.lock(ask(tmp_path, candidate=True, pip=["app"]))


def test_unsolvable_requirements_give_the_solvers_reason(tiny_python, index, empty, tmp_path):
    index.add_wheel("app", "1.0", {})
    with pytest.raises(InputError, match="no version of app==2"):
        empty.lock(ask(tmp_path, candidate=True, pip=["app==2"]))


def test_a_source_release_is_built_once_in_the_sandbox(passing, any_sandbox, tmp_path, index):
    sentinel = tmp_path / "ran-on-the-host"
    files = wheel_files(
        "app", "1.0", {"app.py": "import dep\ndef main(): print(dep.VERSION)"}, ["dep"], SCRIPT
    )
    backend = f"""
import contextlib, zipfile
with contextlib.suppress(OSError):
    open({str(sentinel)!r}, "w")
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(folder + "/app-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in {json.dumps(files)}.items():
            wheel.writestr(name, text)
    return "app-1.0-py3-none-any.whl"
"""
    project = b'[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    source = {"app-1.0/pyproject.toml": project, "app-1.0/backend.py": backend.encode()}
    index.add("app", "app-1.0.tar.gz", tar_of(source, "gz"))
    index.add_wheel("dep", "1.0", {"dep.py": "VERSION = 'before the cutoff'"})
    index.add_wheel("dep", "2.0", {"dep.py": "VERSION = 'after'"}, year=2025)
    request = ask(tmp_path, packages=["python=3.12"], pip=["app"], sandbox=any_sandbox)

    lock = passing.lock(request)

    assert not sentinel.exists()
    assert [file.filename for file in (*lock.sources, *lock.wheels)] == [
        "app-1.0.tar.gz",
        "dep-1.0-py3-none-any.whl",
    ]
    remove_tree(passing.provide(lock, request.blobs).folder)
    rebuilt = Environments(passing.cache, offline=True).provide(lock, request.blobs)
    assert run(any_sandbox, rebuilt, lock.variables, "app") == "before the cutoff\n"
    another_case = dataclasses.replace(ask(tmp_path / "another"), spec=request.spec)
    assert not passing.is_current(lock, another_case)
    assert passing.is_current(passing.lock(another_case), another_case)


def test_pip_tools_are_not_bound_by_the_cutoff_and_keep_what_pip_chose(tiny_python, index, empty, tmp_path):
    for name in ("library", "helper"):
        index.add_wheel(name, "1.0", {})
        index.add_wheel(name, "2.0", {}, year=2026)
    index.add_wheel("runner", "2.0", {}, year=2026, requires=["library", "helper"])
    request = ask(tmp_path, pip=["library"], pip_tools=["runner"])
    lock = add_pip(conda_lock.solve(request, empty), request, empty)
    versions = {wheel.name: wheel.version for wheel in lock.wheels}
    assert versions == {"library": "1.0", "helper": "2.0", "runner": "2.0"}
