"""The operator's settings, which choose the upstreams."""

from datetime import UTC, datetime

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.gateway.mirrors.apt_sources import AptSystem
from ambit_replay.gateway.mirrors.upstreams import Upstreams
from tests.mirrors.upstream import OS_RELEASE
from tests.support.cases import write_files
from tests.support.programs import require_program

OWN = "https://own.invalid/index"
CUTOFF = datetime(2025, 1, 17, tzinfo=UTC)
THIRD_PARTIES = """
deb https://tools.invalid/apt tools-bookworm main
deb [arch=amd64 signed-by=/etc/apt/keyrings/theirs.gpg] https://theirs.invalid/debian bookworm main
deb https://containers.invalid/linux/debian bookworm stable
# deb http://commented.invalid/debian bookworm main
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in (
        "PIP_INDEX_URL",
        "UV_DEFAULT_INDEX",
        "UV_INDEX_URL",
        "CONDA_CHANNEL_ALIAS",
        "XDG_CONFIG_HOME",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("variables", "files"),
    [
        ({"PIP_INDEX_URL": OWN}, {".pip/pip.conf": "[global]\nindex-url = https://other.invalid"}),
        ({"UV_DEFAULT_INDEX": f"named={OWN}/"}, {}),
        ({}, {".config/pip/pip.conf": f"[global]\nindex-url = {OWN}"}),
        (
            {"PIP_CONFIG_FILE": "/dev/null"},
            {".config/uv/uv.toml": f'[[index]]\nurl = "{OWN}"\ndefault = true'},
        ),
    ],
)
def test_the_operators_pip_or_uv_settings_choose_the_index(home, monkeypatch, variables, files):
    write_files(home, files)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Upstreams().pypi.address == OWN


def test_the_operators_conda_settings_choose_the_channel(home):
    write_files(home, {".condarc": f"channel_alias: '{OWN}/'\n"})
    assert Upstreams().conda.address == f"{OWN}/conda-forge"


def test_settings_that_cannot_be_read_are_not_quoted(home):
    write_files(home, {".config/pip/pip.conf": "index-url = https://me:password@own.invalid"})
    with pytest.raises(MachineError, match=r"pip\.conf cannot be read") as raised:
        _ = Upstreams().pypi
    assert "password" not in raised.value.message


def test_the_operators_apt_settings_choose_the_archive_and_an_image_does_not(home, monkeypatch):
    require_program("apt-config")
    settings = f'Dir::Etc "{home}";\nAcquire::http::Proxy "http://proxy.invalid";\n'
    write_files(home, {"own.conf": settings, "sources.list": f"deb {OWN}/ stable main\n"})
    monkeypatch.setenv("APT_CONFIG", str(home / "own.conf"))
    upstreams = Upstreams()
    own = upstreams._apt_settings[0].distribution
    image = AptSystem.read(f"ID={own}", [("a.list", "deb http://strangers.invalid/debian stable main")])
    chosen = upstreams.apt(own, image, CUTOFF)
    assert (chosen.address, chosen.proxy) == (OWN, "http://proxy.invalid")
    (home / "sources.list").unlink()
    with pytest.raises(MachineError, match="has no apt source"):
        Upstreams().apt(own, image, CUTOFF)


def test_a_distributions_archives_are_told_from_third_parties_in_both_formats():
    deb822 = (
        "Types: deb deb-src\n# A comment\nURIs: http://a.invalid/x/\nSuites: bookworm\n bookworm-security\n"
        "Components: main contrib\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg\n\n"
        "Enabled: no\nURIs: http://off.invalid\nSuites: bookworm\nComponents: main\n"
    )
    one_line = THIRD_PARTIES + "deb-src http://b.invalid/y bookworm-updates main\n"
    system = AptSystem.read(OS_RELEASE, [("a.sources", deb822), ("b.list", one_line), ("c.bak", one_line)])
    assert system.addresses_of("debian") == ["http://a.invalid/x", "http://b.invalid/y"]
    assert system.addresses_of("debian-security") == ["http://a.invalid/x"]
    ubuntu = AptSystem.read("ID=ubuntu\nVERSION_CODENAME=noble", ())
    assert ubuntu.archive_of("dists/noble-security/InRelease") == "ubuntu"
