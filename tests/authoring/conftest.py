import pytest

from ambit_replay.authoring.check import known_cheats


@pytest.fixture(autouse=True)
def _known_cheats_only_in_long_tests(request, monkeypatch):
    """They would add several runs of the oracle to each check. tests/oracles/test_cheats.py covers them."""
    if not request.node.get_closest_marker("long"):
        monkeypatch.setattr(known_cheats, "CHEATS", ())
