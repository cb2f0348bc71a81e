"""Each mistake gets a message with its file, cause and remedy, and loses nothing."""

import pytest

from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.results import snapshot


@pytest.fixture
def case(tmp_path):
    return write_case(tmp_path / "case")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"case"', '"case', "line 1"),
        ('"case"', "\u201ccase\u201d", "curly quotes"),
        ("cutoff", "cutof", "unknown key `cutof`. Did you mean `cutoff`?"),
        ("packages", "pakages", "unknown key `environment.pakages`. Did you mean `packages`?"),
        ("command =", "comand =", "unknown key `oracle.comand`. Did you mean `command`?"),
        ("[oracle]", "[oracle]\nisolaton = 1", "Did you mean `isolation`?"),
        ("kind", "knid", "Did you mean `kind`?"),
        ('"command"', '"comand"', "unknown kind of oracle `comand`. Did you mean `command`?"),
        ("[oracle]", "[budget]\nsecond = 5\n[oracle]", "Did you mean `seconds`?"),
        ("[oracle]", "[budget]\nmemory = 512\n[oracle]", '"512MiB"'),
        ("T00:00:00Z", "", "has no time zone"),
        ("2025-01-17T00:00:00Z", '"01/02/2025"', "write it as 2025-01-17T00:00:00Z"),
        ('["bash", "/oracle/check.sh"]', '"bash check.sh"', "`oracle.command` must be a list"),
        ("synthetic_supplement", "core", "a core case needs [source]"),
        ('"case"', '"my/case"', "a name has only letters"),
    ],
)
def test_bad_toml(author, case, tmp_path, old, new, message):
    (case / "case.toml").write_text((case / "case.toml").read_text().replace(old, new, 1))
    before = snapshot(case)
    said = author("seal", case, "-o", tmp_path / "bundle", "--json", code=2)
    assert message in said.err
    assert str(case / "case.toml") in said.json["error"]
    assert snapshot(case) == before
    assert not (tmp_path / "bundle").exists()


def test_an_unsolvable_environment_keeps_the_lock_and_the_bundle(author, case, tmp_path):
    author("seal", case, "-o", tmp_path / "bundle")
    (case / "case.toml").write_text((case / "case.toml").read_text().replace("python=3.12", "python=99"))
    before = snapshot(case) | snapshot(tmp_path / "bundle")
    refusal = author("seal", case, "-o", tmp_path / "bundle", code=2).err
    assert str(case / "case.toml") in refusal
    assert "python" in refusal
    assert "99" in refusal
    assert snapshot(case) | snapshot(tmp_path / "bundle") == before


def test_a_missing_key(author, person, case, tmp_path):
    author("seal", case, "-o", tmp_path / "bundle")
    author(
        "run", tmp_path / "bundle", *candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / "result"
    )
    stranger, before = person("stranger"), snapshot(tmp_path / "result") | snapshot(tmp_path / "bundle")
    judge = ("judge", tmp_path / "result", "--trust", author.key)
    assert "--bundle" in stranger(*judge, code=2).err
    assert "ambit-replay grant" in stranger(*judge, "--bundle", tmp_path / "bundle", code=2).err
    assert "the key of its author" in stranger("grant", tmp_path / "bundle", "--to", stranger.key, code=2).err
    assert "absent.pub cannot be read" in stranger(*judge, "--trust", tmp_path / "absent.pub", code=2).err
    refusal = stranger(*judge, code=2, AMBIT_REPLAY_KEY="half-a-secret").err
    assert "AMBIT_REPLAY_KEY" in refusal
    assert "half-a-secret" not in refusal
    assert snapshot(tmp_path / "result") | snapshot(tmp_path / "bundle") == before


def test_a_damaged_key_is_never_replaced(author, case, tmp_path):
    author("key", "show")
    key_file = next(author.home.glob("keys/*.key"))
    key_file.write_text("damaged")
    assert str(key_file) in author("seal", case, "-o", tmp_path / "bundle", code=2).err
    assert key_file.read_text() == "damaged"


def test_ci_supplies_the_key(author, person, case, tmp_path):
    author("key", "backup", "-o", tmp_path / "secret")
    assert (tmp_path / "secret").stat().st_mode & 0o077 == 0
    ci = person("ci")
    ci("seal", case, "-o", tmp_path / "bundle", AMBIT_REPLAY_KEY=(tmp_path / "secret").read_text())
    assert not (ci.home / "keys").exists()
    assert author("verify", tmp_path / "bundle", "--json").json["trusted"]


def test_a_stopped_docker_daemon(author, case, tmp_path):
    flags = [*candidate_flags(tmp_path, {"good": GREETS}), "--sandbox", "docker"]
    stopped = f"unix://{tmp_path}/docker.sock"
    refusal = author.in_new_process(
        "run", case, *flags, "-o", tmp_path / "result", code=4, DOCKER_HOST=stopped
    ).err
    assert "Docker" in refusal
    assert "start Docker" in refusal
    assert not (tmp_path / "result").exists()


@pytest.mark.parametrize("verb", ["seal", "run", "replay", "export", "case new"])
@pytest.mark.parametrize("occupant", ["notes.txt", "blobs/notes.txt", "index.json"])
def test_an_output_that_holds_something_else(author, case, tmp_path, verb, occupant):
    (tmp_path / "out" / occupant).parent.mkdir(parents=True)
    (tmp_path / "out" / occupant).write_text("mine")
    arguments = {
        "seal": ["seal", case, "-o"],
        "run": ["run", case, *candidate_flags(tmp_path, {"good": GREETS}), "-o"],
        "case new": ["case", "new"],
    }.get(verb, [verb, tmp_path / "result", "-o"])
    assert f"{tmp_path / 'out'} " in author(*arguments, tmp_path / "out", code=2).err
    assert snapshot(tmp_path / "out") == {tmp_path / "out" / occupant: b"mine"}


def test_a_case_inside_the_candidates_folder_would_show_it_the_oracle(author, tmp_path):
    flags = candidate_flags(tmp_path, {"agent": GREETS})
    refusal = author(
        "run", write_case(tmp_path / "agent/case"), *flags, "-o", tmp_path / "result", code=2
    ).err
    assert "is inside the candidate" in refusal


def test_a_misspelt_budget_on_the_command_line(author, case, tmp_path):
    run = ["run", case, *candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / "result"]
    assert "Did you mean `seconds`?" in author(*run, "--budget", "secs=5", code=2).err
    assert "is not KEY=VALUE" in author(*run, "--budget", "5", code=2).err


def test_a_usage_error_is_one_json_object_too(author):
    refusal = author("run", "bundle", "--json", "--candidat", "agent", code=2).json
    assert refusal["exit_code"] == 2
    assert "--candidat" in refusal["error"]
