import os
import shutil

import pytest

from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.files import remove_tree
from tests.environments.helpers import ask, run
from tests.support.programs import require_program

# With no nixpkgs, the flake brings the programs that build it and the libraries that they need.
BOOT = {
    "lib64": ("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"),
    "opt/env/lib": ("libreadline.so.8", "libtinfo.so.6"),
    "opt/env/bin": ("bash", "cp"),
}
# The output is made of links, so it works only if what it refers to comes with it.
# Nix kills a builder once its output is closed (NixOS/nix#2176), and `cp` closes it before exiting.
# So a shell outlives `cp`.
FLAKE = """{
  outputs = { self }: let
    copy = name: source: derivation {
      inherit name;
      system = "x86_64-linux";
      builder = "${./boot}/ld-linux-x86-64.so.2";
      LD_LIBRARY_PATH = "${./boot}";
      args = [ "${./boot}/bash" "-c" "$builder ${./boot}/cp -Rs ${source} $out; exit $?" ];
    };
  in {
    packages.x86_64-linux = {
      default = copy "app" "${./app}";
      prying = copy "prying" "SENTINEL";
    };
  };
}"""


@pytest.fixture(scope="module")
def case(tools, tmp_path_factory):
    require_program("nix")
    folder, store = tmp_path_factory.mktemp("case"), tmp_path_factory.mktemp("nix")
    (store / "sentinel").write_text("on the host")
    (store / "registry.json").write_text('{"version": 2, "flakes": []}')
    (folder / "flake.nix").write_text(FLAKE.replace("SENTINEL", str(store / "sentinel")))
    for name in ("boot", "app/bin", "oracle"):
        (folder / name).mkdir(parents=True)
    for place, names in BOOT.items():
        for name in names:
            shutil.copy(tools.python().folder / place / name, folder / "boot")
    (folder / "app/bin/hello").write_text("#!/bin/sh\necho hello from a flake\n")
    (folder / "app/bin/hello").chmod(0o755)
    (folder / "oracle/answer").write_text("42")
    settings = {"store": store / "root", "flake-registry": store / "registry.json"}
    settings |= {"substituters": "", "build-users-group": "", "sandbox": "false"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIX_CONFIG", "\n".join(f"{name} = {value}" for name, value in settings.items()))
        patch.setenv("XDG_CACHE_HOME", str(store / "cache"))
        yield folder, store
    remove_tree(store)


def test_a_flake_runs_on_each_sandbox(case, passing, sandbox):
    folder, store = case
    request = ask(folder, nix=".#default")
    lock = passing.lock(request)
    assert lock.origin.pin.startswith("/nix/store/")
    assert (
        run(sandbox, passing.provide(lock, request.blobs), lock.variables, "hello") == "hello from a flake\n"
    )
    assert list(store.rglob("flake.nix"))
    assert not list(store.rglob("answer"))


def test_a_build_cannot_see_the_host_whatever_the_users_settings(case, passing, monkeypatch):
    # In a store below another root, such as the fixture's, Nix uses its sandbox whatever it is told.
    plain = "&".join(f"{part}={case[1] / 'plain' / part}" for part in ("store", "state", "log"))
    monkeypatch.setenv("NIX_CONFIG", f"{os.environ['NIX_CONFIG']}\nstore = local?{plain}")
    with pytest.raises(InputError, match=r"cannot stat '.*sentinel'"):
        passing.lock(ask(case[0], nix=".#prying"))


def test_without_nix_the_remedy_is_to_install_it(empty, tmp_path, monkeypatch):
    (tmp_path / "flake.nix").write_text("{}")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MachineError, match="`nix` is not on the PATH"):
        empty.lock(ask(tmp_path, nix="."))
