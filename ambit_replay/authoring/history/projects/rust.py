"""The setup of a Rust project: its crates are copied into the environment, and its tests run offline."""

import shlex

from ambit_replay.authoring.history.projects.setup import C_COMPILER, INSTALLED, Setup, SetupRequest, script

_CARGO_HOME = "/opt/prepared/cargo"
# Without a lock, versions are chosen as of the cutoff. Cargo still calls that option unstable.
_VENDOR = f"""\
set -e
cp -R /workspace /tmp/source
cd /tmp/source/{{project}}
export CARGO_HOME=/tmp/cargo
lock=$(dirname "$(cargo locate-project --workspace --message-format=plain)")/Cargo.lock
[ -f "$lock" ] ||
  RUSTC_BOOTSTRAP=1 cargo generate-lockfile -Zunstable-options --publish-time "$AMBIT_REPLAY_CUTOFF"
mkdir {_CARGO_HOME}
cargo vendor --versioned-dirs {_CARGO_HOME}/vendor > {_CARGO_HOME}/config.toml
"""
_VARIABLES = {
    "CARGO_HOME": _CARGO_HOME,
    "CARGO_NET_OFFLINE": "true",
    # Outside the workspace, so that what is built is no part of an answer.
    "CARGO_TARGET_DIR": "/tmp/target",
    "CARGO_INCREMENTAL": "0",
    "CARGO_PROFILE_DEV_DEBUG": "0",
    "CC": "gcc",
    # A later compiler has lints that the project could not have known of.
    "RUSTFLAGS": "--cap-lints=warn -Clinker=gcc",
}


def rust_setup(request: SetupRequest) -> Setup:
    """Return the setup that runs the integration tests. A test inside a source file is part of the answer."""
    vendor = _VENDOR.format(project=shlex.quote(request.event.project or "."))
    paths = dict.fromkeys(each.partition("::")[0] for each in request.selected)
    return Setup(
        environment={"tools": ["rust", C_COMPILER], "prepare": ["bash", "-c", vendor]},
        variables=dict(_VARIABLES),
        command=request.in_project(["bash", f"/input/{INSTALLED}/cargo-junit.sh", *paths]),
        installed={"cargo-junit.sh": script("cargo-junit.sh")},
    )
