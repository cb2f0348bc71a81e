import shutil
from datetime import timedelta

import pytest

from ambit_replay.formats import document
from tests.support.cases import GREETS, write_candidate, write_case
from tests.support.people import Person

SOURCE = '[source]\nevent = "A greeting went missing."\nevidence = "The log of that day."\n'


@pytest.fixture(scope="session")
def checked(tmp_path_factory):
    """A protected core case that has passed its check, which is in its lock."""
    folder = tmp_path_factory.mktemp("checked")
    files = {"input/task.md": "Write hello to greeting.txt.\n"}
    case = write_case(folder / "greeting", reference=GREETS, files=files)
    settings = (case / "case.toml").read_text().replace("synthetic_supplement", "core")
    (case / "case.toml").write_text(settings + SOURCE)
    Person(folder, "checker")("case", "check", case, "--repeat", "1")
    return case


@pytest.fixture
def case(checked, tmp_path):
    return shutil.copytree(checked, tmp_path / "greeting")


@pytest.fixture
def bundle(author, case, tmp_path):
    author("seal", case, "-o", tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.fixture
def good(tmp_path):
    return write_candidate(tmp_path / "good", GREETS)


@pytest.fixture
def days_pass(monkeypatch):
    """Moves the clock that statements are dated by, and gives the new time."""
    ahead = timedelta()

    class Later(document.datetime):
        @classmethod
        def now(cls, tz=None):
            return real.now(tz) + ahead

    real = document.datetime
    monkeypatch.setattr(document, "datetime", Later)

    def advance(days):
        nonlocal ahead
        ahead += timedelta(days=days)
        return document.iso(document.now())

    return advance
