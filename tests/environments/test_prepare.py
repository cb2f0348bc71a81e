import base64
import os

import pytest

from ambit_replay.environments import builder
from ambit_replay.environments.assembly.root import laid_out
from ambit_replay.environments.build.credentials import operators_credentials
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.manager import Environments
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.trees.archives import archive_entries, tree_digest
from ambit_replay.store.trees.entries import Entry, Kind, Tree, walk
from tests.environments.helpers import ask, run, serving

TOKEN = "tok/en-for-the-tests"


def preparing(folder, sandbox, script, **more):
    (folder / "base").mkdir(exist_ok=True)
    (folder / "base/manifest").touch()

    def base():
        return Tree(tree_digest(walk(folder / "base")), folder / "base")

    return ask(folder, prepare=["bash", "-ec", script], sandbox=sandbox, base=base, **more)


def workspace_of(lock, request):
    return {
        entry.path: b"".join(entry.chunks) for entry in archive_entries(lock.workspace, request.blobs, "")
    }


def test_prepare_has_the_network_and_its_changes_are_pinned(environments, sandbox, tmp_path):
    with serving(tmp_path / "served") as address:
        (tmp_path / "served/dependency").write_text("fetched\n")
        port = address.rpartition(":")[2]
        script = f"""
            exec 3<>/dev/tcp/127.0.0.1/{port}
            printf 'GET /dependency HTTP/1.0\\r\\n\\r\\n' >&3
            tail -n 1 <&3 > dependency; echo $AMBIT_REPLAY_CUTOFF > cutoff; rm manifest
        """
        request = preparing(tmp_path, sandbox, script)
        lock = environments.lock(request)
    changes = {b"cutoff": b"2025-01-17T00:00:00Z\n", b"dependency": b"fetched\n", b"manifest": b""}
    assert workspace_of(lock, request) == changes
    assert environments.is_current(lock, request)
    (tmp_path / "base/manifest").write_text("another dependency")
    assert not environments.is_current(lock, request)


def test_what_prepare_installs_is_in_the_root(passing, any_sandbox, tmp_path):
    script = "mkdir /opt/prepared/bin; cd /opt/prepared/bin; echo 'echo prepared' > tool; chmod +x tool"
    request = preparing(tmp_path, any_sandbox, script)
    lock = passing.lock(request)
    assert (len(lock.archives()), lock.workspace) == (1, None)
    assert run(any_sandbox, passing.provide(lock, request.blobs), lock.variables, "tool") == "prepared\n"


def test_a_prepared_root_is_not_assembled_again_and_is_the_same_as_if_it_were(
    passing, sandbox, tmp_path, monkeypatch
):
    plain = ask(tmp_path)
    passing.provide(passing.lock(plain), plain.blobs)
    monkeypatch.setattr(builder, "laid_out", None)
    request = preparing(tmp_path, sandbox, "cd /opt/prepared; mkdir a empty; echo 1 > a/b; ln -s a/b a-link")
    lock = passing.lock(request)
    with laid_out(lock, request.blobs, Downloads(passing.cache), tmp_path) as whole:
        assert tree_digest(whole.entries()) == lock.root


def test_a_candidate_prepares_its_own_folder(passing, any_sandbox, tmp_path):
    command = ["bash", "-c", "echo $RANDOM > /opt/candidate/made; touch scratch"]
    request = ask(tmp_path, candidate=True, prepare=command, sandbox=any_sandbox)
    lock = passing.lock(request)
    assert lock.workspace is None
    assert os.listdir(Environments(tmp_path / "other", offline=True).provide(lock, request.blobs).folder) == [
        "made"
    ]


def test_offline_forbids_prepare(environments, tmp_path):
    with pytest.raises(MachineError, match="prepare"):
        Environments(environments.cache, offline=True).lock(ask(tmp_path, prepare=["true"]))


@pytest.fixture
def lent(tmp_path, monkeypatch, any_sandbox):
    (tmp_path / ".npmrc").write_text("//registry.test/:_authToken=npm-token-for-the-tests\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("AMBIT_REPLAY_LEND", "TOKEN, ~/.npmrc")
    monkeypatch.setenv("GOPROXY", "https://registry.test")
    monkeypatch.setenv("YARN_REGISTRY", "https://me:not-lent-password@registry.test")


def test_only_settings_and_named_credentials_are_passed_to_a_build(lent, environments, any_sandbox, tmp_path):
    script = 'test -s ~/.npmrc -a -s "$SSL_CERT_FILE"; echo ${#TOKEN} $GOPROXY ${YARN_REGISTRY-none} > seen'
    request = preparing(tmp_path, any_sandbox, script)
    lock = environments.lock(request)
    assert workspace_of(lock, request) == {b"seen": b"%d https://registry.test none\n" % len(TOKEN)}
    assert set(lock.variables) == {"PATH"}


@pytest.mark.parametrize(
    "script", ["echo $TOKEN > a", "printf $TOKEN | base64 > a", "ln -s $TOKEN a", "cp ~/.npmrc a"]
)
def test_no_credential_travels(lent, environments, any_sandbox, tmp_path, script):
    request = preparing(tmp_path, any_sandbox, script)
    with pytest.raises(InputError, match=r"left a credential from \S+ in /workspace/a"):
        environments.lock(request)
    assert not request.blobs.root.exists()


def test_a_failure_shows_the_log_without_the_credential(lent, environments, any_sandbox, tmp_path):
    with pytest.raises(InputError, match=r"exited with 3\.\nsent \*\*\*") as failure:
        environments.lock(preparing(tmp_path, any_sandbox, "echo sent $TOKEN >&2; exit 3"))
    assert "AMBIT_REPLAY_LEND=YARN_REGISTRY" in failure.value.remedy


@pytest.mark.parametrize(
    "kept", [b"https://me:p%40ss@registry.test", b"me:long-p@ssword", base64.b64encode(b"me:long-p@ssword")]
)
def test_a_password_in_an_address_is_found_across_chunks(monkeypatch, kept):
    monkeypatch.setenv("GOPROXY", "https://me:p%40ss@registry.test,https://me:long-p%40ssword@registry.test")
    monkeypatch.setenv("AMBIT_REPLAY_LEND", "GOPROXY")
    operators_credentials().check([Entry(b"a", Kind.FILE, chunks=[b"https://registry.test"])], "")
    with pytest.raises(InputError, match="from GOPROXY"):
        operators_credentials().check([Entry(b"a", Kind.FILE, chunks=[kept[:12], kept[12:]])], "")
