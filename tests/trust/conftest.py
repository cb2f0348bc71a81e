import shutil
from types import SimpleNamespace

import pytest

from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.people import Person
from tests.support.sigstore import Sigstore


@pytest.fixture(autouse=True)
def _no_identity_of_this_machine(monkeypatch):
    """Looking for one could ask a cloud's metadata service, or the CI that runs these tests."""
    monkeypatch.delenv("SIGSTORE_ID_TOKEN", raising=False)
    monkeypatch.setattr("sigstore.oidc.detect_credential", lambda: None)


@pytest.fixture
def sigstore(request, tmp_path_factory):
    with Sigstore(tmp_path_factory.mktemp("sigstore"), getattr(request, "param", 1)) as services:
        yield services


@pytest.fixture(scope="session")
def _exchange(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exchange")
    author, runner, judge = people = [Person(folder, name) for name in ("author", "runner", "judge")]
    trust = [word for each in people for word in ("--trust", each.key)]
    flags = candidate_flags(folder, {"good": GREETS, "idle": "true"})
    with Sigstore(tmp_path_factory.mktemp("sigstore")) as services:
        stamped = ("--timestamp", services.timestamp_url)
        author(*stamped, "seal", write_case(folder / "greeting"), "-o", folder / "bundle")
        author(*stamped, "grant", folder / "bundle", "--to", judge.key)
        for result, options in (("result", stamped), ("undated", ())):
            runner(*options, "run", folder / "bundle", *flags, "-o", folder / result, *trust, code=5)
            judge(*options, "judge", folder / result, "--bundle", folder / "bundle", *trust, code=1)
        shutil.copy(services.timestamper.chain, folder)
    return folder


@pytest.fixture
def world(_exchange, tmp_path):
    """A protected case, run and judged by three people: once with timestamps, and once without."""
    folder = shutil.copytree(_exchange, tmp_path / "world", symlinks=True)
    people = {name: Person(folder, name) for name in ("author", "runner", "judge", "auditor")}
    for role in ("author", "runner", "judge"):
        people["auditor"]("trust", "add", people[role].key, "--role", role)
    return SimpleNamespace(
        **people,
        **{name: folder / name for name in ("bundle", "result", "undated", "good")},
        folder=folder,
        case=folder / "greeting",
        authority=folder / "authority.pem",
        trust=[word for role in ("author", "runner", "judge") for word in ("--trust", people[role].key)],
    )
