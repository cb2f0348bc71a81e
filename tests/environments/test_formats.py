import tomllib

import pytest
import tomli_w
from pydantic import ValidationError

from ambit_replay.environments.shipped_locks import shipped_lock
from ambit_replay.errors import VerificationError
from ambit_replay.formats.environment import EnvironmentLock, EnvironmentSpec


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"packages": "python"}, "a list of strings"),
        ({"packages": ["bioconda::samtools"]}, "other channels"),
        ({"packages": ["python[channel=other]"]}, "other channels"),
        ({"pip": ["--index-url=x"]}, "options, addresses and files"),
        ({"pip": ["a @ file:///a.whl"]}, "options, addresses and files"),
        ({"pip": ["a\n-e ."]}, "options, addresses and files"),
        ({"image": "a", "pip": ["b"]}, "image and pip cannot be combined"),
        ({"nix": "--impure"}, "not a reference or a path"),
        ({"prepare": []}, "a command and its arguments"),
    ],
)
def test_a_bad_spec_says_why(spec, cause):
    with pytest.raises(ValidationError, match=cause):
        EnvironmentSpec(**spec)


def test_only_a_spec_that_asks_nothing_is_empty():
    assert EnvironmentSpec().is_empty
    for key, value in {"packages": ["a"], "pip": ["a"], "prepare": ["a"], "image": "a", "nix": "a"}.items():
        assert not EnvironmentSpec(**{key: value}).is_empty


def test_a_lock_survives_toml_and_names_no_address():
    lock = shipped_lock("python")
    text = tomli_w.dumps(lock.to_json())
    assert EnvironmentLock.from_json(tomllib.loads(text), "The lock") == lock
    assert "://" not in text


@pytest.mark.parametrize(
    "change",
    [
        {"filename": "../../other/linux-64/bash-5-0.conda"},
        {"filename": "other-1-0.conda"},
        {"subdir": "../other"},
        {"name": "bash?x="},
        {"sha256": "../" + "0" * 61},
        {"sha256": "0" * 64 + "\n"},
    ],
)
def test_a_strangers_lock_cannot_steer_an_address_or_a_path(change):
    lock = shipped_lock("python").to_json()
    lock["packages"][0] |= change
    with pytest.raises(VerificationError, match="malformed"):
        EnvironmentLock.from_json(lock, "The lock")
