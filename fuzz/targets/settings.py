"""Files that people write by hand."""

from ambit_replay.cases.candidate_folder import read_candidate_file
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.cases.lock import read_case_lock
from ambit_replay.errors import InputError
from ambit_replay.formats.tape import Usage
from ambit_replay.gateway.prices import Prices
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.store.config_files import read_settings
from ambit_replay.trust.policy import TrustPolicy, read_trust
from fuzz.samples import written_files
from fuzz.target import target
from tests.models.callers import PRICES
from tests.support.cases import write_files
from tests.support.programs import PROJECT

_MORE_OF_A_CASE = b"""
deliverables = ["a"]
protected = ["*.py"]
forbidden = [{ name = "peeks", paths = ["a/**"], canary = "12345678" }]
[base]
git = "../project"
commit = "main"
[budget]
seconds = 1.5
memory = "1GiB"
model_cost = 1
[[processes]]
name = "server"
command = ["a"]
ready = ["b"]
"""
_MORE_TRUST = b"""
[[revoked]]
signer = "a@localhost via https://localhost"
keep_before = 2025-01-17T00:00:00Z
"""


def _examples(name):
    return [path.read_bytes() for path in sorted((PROJECT / "examples").rglob(name))]


def _case_files():
    own = written_files()["case/case.toml"]
    return [own + _MORE_OF_A_CASE, own.decode().encode("utf-16"), *_examples("case.toml")]


@target(_case_files, InputError)
def case_file(data, folder):
    case = CaseFolder.read(write_files(folder, {"case.toml": data}))
    for part in (case.file.model_copy(update={"oracle": {}}), case.oracle.rules, case.oracle.settings):
        part.to_bytes()


@target(lambda: _examples("candidate.toml"), InputError)
def candidate_file(data, folder):
    read_candidate_file(write_files(folder, {"candidate.toml": data})).to_bytes()


@target(lambda: [written_files()["case/case.lock"]], InputError)
def lock_file(data, folder):
    lock = read_case_lock(write_files(folder, {"case.lock": data}))
    lock.environment.to_bytes()
    lock.write(folder)
    assert read_case_lock(folder) == lock


@target(lambda: [written_files()["home-of-author/trust.toml"] + _MORE_TRUST], InputError)
def trust_file(data, folder):
    file = read_trust(write_files(folder, {"trust.toml": data}) / "trust.toml")
    file.write(folder / "trust.toml")
    return TrustPolicy(None, [file]).roots


@target(lambda: [PRICES.encode() + b'[models."a*"]\ninput = 1\noutput = 2\ncache_read = 0.5\n'], InputError)
def prices(data, folder):
    if price := read_settings(write_files(folder, {"prices.toml": data}) / "prices.toml", Prices).find(
        "a-model"
    ):
        price.of(Usage(input=10, output=1, cache_read=1))


@target(lambda: [b"*.py\n/a/**/[!b-c]?/\n./a\na/b/c.py"])
def path_patterns(data, folder):
    *patterns, path = data.split(b"\n")
    Patterns(each.decode(errors="replace") for each in patterns).match(path)
