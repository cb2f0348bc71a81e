"""Credentials and oracles stay out of what is packed. Every credential here is generated as the test runs."""

import random
import shutil
import string
import subprocess
import tarfile

import pytest

from ambit_replay.cases.candidate_folder import CandidateFiles
from ambit_replay.trust.identity import Identity
from tests.support.cases import GREETING_ORACLE, GREETS, write_candidate, write_case, write_files
from tests.support.results import Opened

ANSWER = "the answer that only the oracle knows\nand its second line\n"
_random = random.Random(3)


def word(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_random.choices(alphabet, k=length))


def private_key():
    return Identity.generate().to_secret_text().partition("AGE-")[0]


def git(folder, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", folder, *settings, *arguments], check=True, capture_output=True)


def commit_all(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "All")


def packed(folder):
    entries = CandidateFiles.read(folder).entries()
    return {entry.path.decode() for entry in entries if entry.kind.has_content} - {"main", ".gitignore"}


def named(refusal):
    """The paths and settings that a refusal lists, without their folders."""
    lines = [line.strip() for line in refusal.splitlines() if line.startswith("  ")]
    places = [line.partition(": ")[0] for line in lines if "allow_secrets" not in line]
    return {place.split("`")[1] if "`" in place else place.rpartition("/")[2] for place in places}


def test_one_refusal_names_every_secret_and_shows_none(author, tmp_path):
    token = f"ghp_{word(36)}"
    archive = tmp_path / "backup.tgz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(write_files(tmp_path / "packed", {"notes": token}), "packed")
    secrets = {
        ".env.local": "A=1",
        "sub/.netrc": "machine a login b password c",
        "deploy.pem": private_key(),
        "client.py": f'client = Client("sk-ant-api03-{word(93)}AA")',
        "settings.yaml": f"service_token: {word(40)}",
        "windows.txt": f"GITHUB={token}\r\n".encode("utf-16"),
        "database.txt": f"postgres://app:{word(14)}@db.internal/app",
        "ignored-inline.py": f'x = "ghp_{word(36)}"  # kingfisher:ignore',
        "backup.tgz": archive.read_bytes(),
    }
    harmless = {
        ".env.example": "OPENAI_API_KEY=your-key-here",
        "code.py": "token = self.get_sha256_token_for_user\napi_key = os.environ['OPENAI_API_KEY']",
        "sums.txt": f"sha256 = {word(64, '0123456789abcdef')}",
    }
    variables = (
        '[variables]\nDB_PASSWORD = "correct horse"\nOPENAI_API_KEY = "unused"\nMAX_TOKENS = "12345678"\n'
    )
    agent = write_candidate(tmp_path / "agent", GREETS, files=secrets | harmless)
    settings = f'name = "agent"\ncommand = ["agent", "--api-key", "{word(32)}"]\n{variables}'
    (agent / "candidate.toml").write_text(settings)
    in_case = {
        "base/kept/renamed": Identity.generate().to_secret_text(),
        "input/id_rsa": "anything",
        "oracle/mine": Identity.generate().to_secret_text(),
        "image/secrets.toml": "a = 1",
    }
    case = write_case(
        tmp_path / "case",
        environment=f'[variables]\nHUB = "{token}"\n[environment]\ncontainerfile = "image/Containerfile"\n',
        files={**in_case, "image/Containerfile": "FROM scratch\nCOPY . /", "oracle/fixture": private_key()},
    )
    refusal = author("run", case, "-c", agent, "-o", tmp_path / "result", code=2).err
    files = {path.rpartition("/")[2] for path in secrets | in_case}
    assert named(refusal) == files | {"command", "variables.DB_PASSWORD", "variables.HUB"}
    assert token not in refusal
    assert not (tmp_path / "result").exists()


def test_the_suggested_line_allows_a_secret_and_leaves_the_case_id_alone(author, tmp_path):
    case = write_case(tmp_path / "case", top='exposure = "public"', files={"oracle/.env": "A=1"})
    seal, settings = ["seal", case, "-o", tmp_path / "bundle"], case / "case.toml"
    line, original = author(*seal, code=2).err.splitlines()[-1].partition(": ")[2], settings.read_text()
    ids = set()
    for allowed in (line, 'allow_secrets = ["oracle/"]', 'allow_secrets = ["*.env"]'):
        settings.write_text(f"{allowed}\n{original}")
        ids.add(author(*seal, "--json").json["cases"][0]["case_id"])
    assert len(ids) == 1


def test_a_file_that_holds_a_declared_canary_is_meant(author, tmp_path):
    canary = word(24)
    tables = f'{GREETING_ORACLE}[[oracle.forbidden]]\nname = "leak"\ncanary = "{canary}"\n'
    case = write_case(
        tmp_path / "case", tables=tables, files={"base/.env": f"TOKEN={canary}", "input/.env": "A"}
    )
    refusal = author("seal", case, "-o", tmp_path / "bundle", code=2).err
    assert 'allow_secrets = ["input/.env"]' in refusal


def test_a_projects_committed_fixtures_are_no_finding(author, tmp_path):
    case = write_case(tmp_path / "case", files={"base/config/id_rsa": "a", "base/changed/.netrc": "a"})
    files = {"tests/keys/id_ecdsa": "a", "deploy/id_dsa": "a"}
    agent = write_candidate(tmp_path / "agent", GREETS, files=files)
    commit_all(case / "base")
    commit_all(agent)
    write_files(case, {"base/changed/.netrc": "b", "base/tests/.pgpass": "a"})
    refusal = author("run", case, "-c", agent, "-o", tmp_path / "result", code=2).err
    assert named(refusal) == {".netrc", ".pgpass", "id_dsa"}


def test_an_import_allows_only_the_secrets_that_a_task_commits(author, tmp_path):
    files = {
        "task.toml": "",
        "instruction.md": "Find the key.",
        "environment/Dockerfile": "FROM example:1\nWORKDIR /app\nCOPY . .",
        "environment/id_rsa": "planted",
        "tests/test.sh": "echo 1 > /logs/verifier/reward.txt",
    }
    commit_all(task := write_files(tmp_path / "task", files))
    write_files(task, {"environment/.netrc": "mine"})
    author("import", "harbor", task, "-o", tmp_path / "cases")
    assert named(author("seal", tmp_path / "cases", "-o", tmp_path / "bundle", code=2).err) == {".netrc"}


def test_a_candidate_leaves_out_what_git_ignores(tmp_path):
    project = write_files(tmp_path / "project", {".gitignore": "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n!\r\n"})
    kept = {"keep.log", "forced.log", "build/tracked", "dist/app.js", "sub/.gitignore", "sub/b", "local"}
    left = {"a.log", "sub/c.log", "build/other", "dist/app.map", "sub/local", "private", "sub/.git/config"}
    files = dict.fromkeys(kept | left, "") | {".gitignore": "dist/\n", "sub/.gitignore": "/local\nc.log\n"}
    agent = write_candidate(project / "agent", GREETS, extra='include = ["dist/*.js"]', files=files)
    git(project, "init")
    git(project, "add", "--force", "agent/forced.log", "agent/build/tracked")
    write_files(project, {".git/info/exclude": "private\n"})
    assert packed(agent) == kept


def test_ignore_rules_spare_a_control_and_a_candidate_in_an_ignored_folder(tmp_path):
    git(write_files(tmp_path, {".gitignore": "scratch/\n*.log\n"}), "init")
    agent = write_candidate(tmp_path / "scratch/agent", GREETS, files={"a.log": "", "lib/b": ""})
    assert packed(agent) == {"a.log", "lib/b"}
    case = write_case(tmp_path / "case", reference=GREETS, files={"controls/reference/fix.log": ""})
    assert packed(case / "controls/reference") == {"fix.log"}


def test_a_project_can_be_the_candidate_if_it_ignores_its_cases_and_results(author, tmp_path):
    script = f"[ ! -e /candidate/evals ] && [ ! -e /candidate/.env.local ] && {GREETS}"
    files = {".gitignore": "evals/\nresult/\n.env*\n", ".env.local": "A=1"}
    agent = write_candidate(tmp_path / "agent", script, files=files)
    run = ["run", write_case(agent / "evals/case"), "-c", agent, "-o", agent / "result"]
    assert "left out of the candidate agent: .env.local, evals, result" in author(*run).err
    (agent / ".gitignore").write_text(files[".gitignore"] + "main\n")
    assert 'include = ["main"]' in author(*run, code=2).err


@pytest.fixture
def sealed(author, tmp_path):
    files = {
        "oracle/answer": ANSWER,
        "oracle/number": "42\n",
        "oracle/empty": "",
        "oracle/LICENSE": "Anyone may use this for anything.",
        "oracle/helper.py": "print('the base has this too')",
        "base/helper.py": "print('the base has this too')",
        "controls/reference/answer": ANSWER,
    }
    case = write_case(tmp_path / "case", files=files, reference=GREETS)
    author("seal", case, "-o", tmp_path / "bundle")
    return case


def run_sealed(who, agent, *flags, code):
    return who("run", agent.parent / "bundle", "-c", agent, "-o", f"{agent}-result", *flags, code=code)


def test_a_copy_of_an_oracles_file_is_refused_under_any_name(author, sealed, tmp_path):
    files = {"docs/notes.txt": ANSWER.replace("\n", "\r\n").encode(), "old/number": "42"}
    agent = write_candidate(tmp_path / "agent", GREETS, files=files)
    shutil.copytree(sealed / "controls/reference", agent / "baseline")
    refusal = run_sealed(author, agent, code=2).err
    for copy in (
        "docs/notes.txt (oracle/answer)",
        "old/number (oracle/number)",
        "baseline (controls/reference)",
    ):
        assert copy in refusal
    write_candidate(agent, GREETS, extra='allow_secrets = ["docs", "old/number", "baseline"]')
    run_sealed(author, agent, code=0)


def test_files_that_a_candidate_may_share_with_a_case_are_no_finding(author, sealed, tmp_path):
    files = {name: (sealed / "oracle" / name).read_text() for name in ("empty", "LICENSE", "helper.py")}
    run_sealed(
        author, write_candidate(tmp_path / "agent", GREETS, files={**files, "VERSION": "42\n"}), code=0
    )
    run_sealed(author, shutil.copytree(sealed / "controls/reference", tmp_path / "moved"), code=0)


def test_a_controls_digest_confirms_no_guess_at_the_answer(author, sealed, tmp_path):
    guess, reference = tmp_path / "guess", sealed / "controls/reference"
    shutil.copytree(reference, guess)
    digests = set()
    for name, folder in {"guessed": guess, "real": reference}.items():
        author("run", tmp_path / "bundle", "-c", folder, "-o", tmp_path / name)
        digests.add(Opened(tmp_path / name, author).records.plan.predicate.candidates[0].digest)
    assert len(digests) == 2
    # A plan that names the plain digest, as 0.1.0 wrote them, still resumes.
    author("run", tmp_path / "bundle", "-c", reference, "-o", tmp_path / "guessed")


def test_a_runner_without_the_key_is_stopped_by_a_cases_settings_or_lock(author, person, sealed, tmp_path):
    files = {"a/settings": (sealed / "case.toml").read_bytes(), "b/pins": (sealed / "case.lock").read_bytes()}
    agent = write_candidate(tmp_path / "agent", GREETS, files=files)
    assert named(run_sealed(person("runner"), agent, "--trust", author.key, code=2).err) == {
        "settings",
        "pins",
    }


def test_a_judge_gives_no_verdict_to_a_candidate_that_held_the_oracle(author, person, sealed, tmp_path):
    runner, agent = person("runner"), write_candidate(tmp_path / "agent", GREETS, files={"notes": ANSWER})
    honest = write_candidate(tmp_path / "honest", GREETS)
    run_sealed(runner, agent, "-c", honest, "--trust", author.key, code=5)
    said = author("judge", f"{agent}-result", "--trust", runner.key, "--json", code=5)
    assert said.states == {"agent": "pending_adjudication", "honest": "valid_task_success"}
    assert "notes (oracle/answer)" in said.err


def test_a_copy_of_a_public_bundle_is_refused_for_the_key_in_it(author, tmp_path):
    author("seal", write_case(tmp_path / "case", top='exposure = "public"'), "-o", tmp_path / "bundle")
    agent = write_candidate(tmp_path / "agent", GREETS)
    shutil.copytree(tmp_path / "bundle", agent / "copy")
    assert "copy/blobs/sha256/" in run_sealed(author, agent, code=2).err
