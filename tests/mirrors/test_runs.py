"""Whole runs with stock pip, uv, conda and mamba in the sandbox: recorded, judged, shared and replayed."""

import json
import shutil
from types import SimpleNamespace

import pytest

from ambit_replay.runs.blame import Tries
from ambit_replay.runs.judge import Judge
from ambit_replay.store.trees.archives import archive_entries
from tests.environments.helpers import refusing
from tests.hardening.test_sweep import CHANGES, Copy, changed_copies
from tests.mirrors.upstream import LOGIN, Upstream
from tests.models.callers import replayed, run_live, write_caller
from tests.support.cases import candidate_flags, write_candidate, write_case
from tests.support.model_server import ModelServer, Say
from tests.support.people import Person
from tests.support.results import Opened, snapshot

# pip comes with the mirror.
CLIENTS = '[environment]\npackages = ["python=3.12", "uv", "micromamba"]\n'
UV = "uv pip install --quiet --python /opt/env/bin/python"
INSTALLS = f"{UV} --target lib library"
# The oracle needs a package of its own, as a test script that installs its runner does.
CHECK = f"{UV} --target /tmp/own secret-runner || exit 3\nPYTHONPATH=/tmp/own:lib python -m secret_runner\n"
RUNNER = "import importlib.util, sys\nsys.exit(not importlib.util.find_spec('library'))\n"
NOWHERE = ("AMBIT_REPLAY_PYPI_MIRROR", "AMBIT_REPLAY_CONDA_MIRROR", "AMBIT_REPLAY_DEBIAN_MIRROR")


def write_mirror_case(folder, *, mirrors=("pypi", "conda-forge"), top="", **options):
    top = f"mirrors = {json.dumps(mirrors)}\n{top}"
    return write_case(folder, top=top, environment=CLIENTS, files={"oracle/check.sh": CHECK}, **options)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A judged result of two repeats. Its environment is built before any upstream is replaced."""
    folder = tmp_path_factory.mktemp("mirrors")
    author, bundle, result = Person(folder, "author"), folder / "bundle", folder / "result"
    case = write_mirror_case(folder / "case", reference=INSTALLS)
    author("seal", case, "-o", bundle)
    author("case", "shell", case, "--", "true")
    with Upstream(folder / "upstream").running() as upstream:
        upstream.index.add_wheel("secret_runner", "1.0", {"secret_runner.py": RUNNER, "salt": str(folder)})
        (upstream.folder / "simple/secret_runner").rename(upstream.folder / "simple/secret-runner")
        # No earlier test run may have left this file in the shared cache.
        upstream.index.add_wheel("library", "1.1", {"library.py": f"# {folder}"})
        run = ("run", bundle, "-c", case / "controls/reference", "--repeat", 2, "-o", result)
        author(*run, **upstream.variables)
        yield SimpleNamespace(**locals())


@pytest.fixture
def nowhere():
    with refusing() as host:
        yield dict.fromkeys(NOWHERE, f"http://{host}")


def run(world, folder, scripts, *flags, code=None, **variables):
    flags = (*candidate_flags(folder, scripts), "-o", folder / "result", "--json", *flags)
    said = world.author("run", world.bundle, *flags, code=code, **{**world.upstream.variables, **variables})
    return said, Opened(folder / "result", world.author)


def test_stock_clients_get_the_last_release_before_the_cutoff(world, tmp_path, sandbox_name):
    script = f"""
        set -e
        pip install --quiet --no-compile --target lib library
        test -e /lib64/libstdc++.so.6
        env -i /opt/env/bin/{UV} --target /tmp/uv library
        micromamba create --quiet --yes --prefix /tmp/conda library
        ls -d lib/*.dist-info /tmp/uv/*.dist-info; cat /tmp/conda/share/version; echo
        {UV} --target /tmp/later library==2.0 2>/dev/null || echo no later one
        python -c 'import urllib.request as r; r.urlopen("https://elsewhere.invalid/")' 2>&1 | tail -n 1
        python -m http.server -b 127.0.0.2 8000 2>/dev/null >&2 &
        until python -c 'import urllib.request as r; r.urlopen("http://127.0.0.2:8000/")'; do :; done
    """
    _, result = run(world, tmp_path, {"clients": script}, "--sandbox", sandbox_name, code=0)
    assert result.products("clients").exit_code == 0, world.author("show", tmp_path / "result").out
    *lines, refusal = result.stdout("clients").decode().splitlines()
    assert lines == ["/tmp/uv/library-1.1.dist-info", "lib/library-1.1.dist-info", "1.0", "no later one"]
    assert "https://elsewhere.invalid is refused" in refusal
    assert all(path.startswith(b"lib") for path in result.changes("clients"))
    shown = world.author("show", tmp_path / "result").out
    assert "refused    https://elsewhere.invalid" in shown
    assert "served     pypi/files/secret-runner/" in shown


def test_a_machine_has_the_settings_and_they_are_not_among_its_changes(world, tmp_path, nowhere):
    script = f"env -i /opt/env/bin/{UV} --no-cache --target lib library; sleep 600 >/dev/null 2>&1 &"
    case = write_mirror_case(tmp_path / "case", top='scope = "machine"', reference=script)
    world.author("case", "shell", case, "--", "true")
    flags = ("-c", case / "controls/reference", "-o", tmp_path / "result")
    world.author("run", case, *flags, **world.upstream.variables)
    result = Opened(tmp_path / "result", world.author)
    changes = archive_entries(result.products("reference").machine.changes, result.blobs, "Changes")
    assert not any(entry.path.startswith(b"etc") for entry in changes)
    # With a process left running, this replays the run from its tape.
    world.author("judge", tmp_path / "result", **nowhere)


def test_an_agent_in_a_machine_installs_what_its_model_says_then_and_in_a_live_replay(
    world, tmp_path, nowhere
):
    case, result = write_mirror_case(tmp_path / "case", top='scope = "machine"'), tmp_path / "result"
    shutil.copy(world.case / "case.lock", case)
    agent = write_caller(tmp_path / "agent", f'os.system("{UV} --target lib " + ask("Which?"))')
    with ModelServer(lambda _: Say("library==1.1")) as model:
        run_live(world.author, model, case, agent, result, **world.upstream.variables)
    assert replayed(world.author, result, **nowhere)["tape"] == "exact"
    with ModelServer(lambda _: Say("library==1.0")) as model:
        said = replayed(world.author, result, "--live", **model.variables, **world.upstream.variables)
    assert (said["outcome"], said["tape"]) == ("equivalent", "live")


def test_an_oracle_over_its_limit_on_downloads_has_crashed(world, tmp_path, monkeypatch):
    monkeypatch.setattr("ambit_replay.runs.judge.DEFAULT_DOWNLOADS", 0)
    monkeypatch.setattr(Judge.__init__, "__defaults__", (Tries(1, 1, 1),))
    case = write_mirror_case(tmp_path / "case", top="budget.downloads = 100")
    shutil.copy(world.case / "case.lock", case)
    flags = (*candidate_flags(tmp_path, {"idle": "true"}), "-o", tmp_path / "result", "--json")
    said = world.author("run", case, *flags, code=None, **world.upstream.variables)
    assert said.states == {"idle": "invalid_infrastructure"}
    assert "limit on downloads" in Opened(tmp_path / "result", world.author).findings("idle").summary


@pytest.mark.long
def test_conda_and_mamba_work_too(world, tmp_path):
    case = write_mirror_case(tmp_path / "case")
    (case / "case.toml").write_text(
        (case / "case.toml").read_text().replace('"micromamba"', '"conda", "mamba"')
    )
    world.author("case", "shell", case, "--", "true")
    script = (
        "for t in conda mamba; do $t create -qy -p /tmp/$t library; grep -x 1.0 /tmp/$t/share/version; done"
    )
    world.author("case", "shell", case, "--", "bash", "-ec", script, **world.upstream.variables)


def test_a_result_holds_each_file_once_and_no_upstream_and_hides_the_oracles(world):
    files = snapshot(world.result)
    wheel = (world.upstream.folder / "simple/library/library-1.1-py3-none-any.whl").read_bytes()
    assert list(files.values()).count(wheel) == 1
    for secret in (world.upstream.host, *LOGIN.split(":"), "secret_runner", "secret-runner"):
        assert not any(secret.encode() in data for data in files.values())
    verdicts = Opened(world.result, world.author).records.verdicts.values()
    assert len({chain[0].predicate.downloads for chain in verdicts}) == 1


def test_a_stranger_replays_a_kit_with_no_upstream(world, tmp_path, person, nowhere):
    stranger = person("stranger")
    shutil.copytree(world.bundle, tmp_path / "bundle")
    world.author("grant", tmp_path / "bundle", "--to", stranger.key)
    world.author("export", world.result, "-o", tmp_path / "kit")
    replay = ("replay", tmp_path / "kit", "-o", tmp_path / "replay", "--trust", world.author.key, "--json")
    said = stranger(*replay, **nowhere).json
    assert (said["verdicts"], said["tape"], said["endorsed"]) == ("rechecked", "exact", 2)
    stranger("verify", tmp_path / "replay", "--trust", world.author.key)


def test_a_thin_kit_fetches_its_packages_by_hash(world, tmp_path, cache, nowhere):
    kit, author = tmp_path / "kit", world.author
    author("export", world.result, "--thin", "-o", kit)
    assert "packages that the mirrors served" in author("verify", kit).out
    assert "thin" in author("export", kit, "-o", tmp_path / "full", code=2).err
    result = Opened(world.result, author)
    evidence = result.records.evidence(result.records.last_run(result.slot("reference")))
    for blob in (*evidence.mirrors.packages(), *result.findings("reference").mirrors.packages()):
        (cache / "downloads" / blob.digest.removeprefix("sha256:")).unlink()
    assert "pypi mirror failed" in author("replay", kit, "-o", tmp_path / "first", code=4, **nowhere).err
    world.upstream.asked.clear()
    assert (
        author("replay", kit, "-o", tmp_path / "again", "--json", **world.upstream.variables).json["endorsed"]
        == 2
    )
    assert len([path for path, _ in world.upstream.asked if path.endswith(".whl")]) == 2


def test_verify_misses_no_download(world, tmp_path):
    result = Opened(world.result, world.author)
    evidence = result.records.evidence(result.records.last_run(result.slot("reference")))
    stored = result.verdict("reference").downloads
    shutil.copytree(world.result, copy := tmp_path / "copy")
    for blob in (*evidence.mirrors.files.values(), stored.lists, stored.packages):
        path = copy / result.blobs.path(blob.digest).relative_to(world.result)
        data = path.read_bytes()
        path.unlink()
        assert "download" in world.author("verify", copy, code=3).err
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        world.author("verify", copy, code=3)
        path.write_bytes(data)


def test_a_random_change_to_a_result_with_downloads_is_refused_or_alters_no_meaning(world, tmp_path):
    shutil.copytree(world.result, tmp_path / "result")
    run(world, tmp_path / "other", {"idle": "true"})
    (tmp_path / "other/result").rename(tmp_path / "other-result")
    copy = Copy(SimpleNamespace(folder=tmp_path, options=world.author.options()), "result", tmp_path / "copy")
    outcomes = [copy.outcome_of(files) for _, _, files in changed_copies(copy, "result", CHANGES // 3)]
    assert "refused" in outcomes


def test_a_public_copy_withholds_the_downloads_and_a_private_one_replays(world, tmp_path, nowhere):
    world.author("publish", world.result, tmp_path / "public")
    world.author("verify", tmp_path / "public")
    stored = Opened(world.result, world.author).verdict("reference").downloads
    public = snapshot(tmp_path / "public")
    assert not any(b"library" in data for data in public.values())
    assert stored.packages.digest[7:] not in {path.name for path in public}
    world.author("publish", world.result, tmp_path / "private", "--private")
    world.author("replay", tmp_path / "private", "-o", tmp_path / "replay", "--sample", 1, **nowhere)


def test_judging_again_uses_the_verdicts_tape(world, tmp_path, nowhere):
    shutil.copytree(world.result, tmp_path / "result")
    assert (
        world.author("judge", tmp_path / "result", "--json", **nowhere).json["counts"]["valid_task_success"]
        == 2
    )


def test_an_outage_is_the_infrastructures_fault_and_a_spent_budget_the_candidates(world, tmp_path, nowhere):
    said, result = run(world, tmp_path / "down", {"installs": INSTALLS, "idle": "true"}, **nowhere)
    assert said.states == dict.fromkeys(("installs", "idle"), "invalid_infrastructure")
    assert {each.ending for each in result.attempts("installs")} == {"fault"}
    assert (result.attempts("idle")[0].ending, result.verdict("idle").judgement) == ("completed", "broken")
    said, result = run(world, tmp_path / "spent", {"installs": INSTALLS}, "--budget", "downloads=700")
    (attempt,) = result.attempts("installs")
    assert (said.states["installs"], attempt.ending, attempt.limit) == (
        "valid_task_failure",
        "over-budget",
        "downloads",
    )
    again = world.author("replay", tmp_path / "spent/result", "-o", tmp_path / "replay", "--json", **nowhere)
    assert again.json["endorsed"] == 1


def test_a_replay_reports_a_request_that_is_not_on_the_tape(world, tmp_path):
    run(
        world,
        tmp_path,
        {"fickle": f"{INSTALLS}; {UV} --target /tmp/other name$RANDOM$RANDOM 2>/dev/null; true"},
    )
    world.upstream.asked.clear()
    said = world.author(
        "replay", tmp_path / "result", "-o", tmp_path / "replay", "--json", **world.upstream.variables
    )
    assert (said.json["tape"], world.upstream.asked) == ("inexact", [])
    assert "which is not on the tape" in said.json["first_difference"]


def test_a_failure_that_needed_the_reference_is_rechecked_from_the_tape(world, tmp_path, nowhere):
    case = write_mirror_case(tmp_path / "case", reference=INSTALLS)
    shutil.copy(world.case / "case.lock", case)
    with (case / "case.toml").open("a") as file:
        file.write("reference_must_pass = true\n")
    idle = write_candidate(tmp_path / "idle", "true")
    world.author("run", case, "-c", idle, "-o", tmp_path / "result", code=1, **world.upstream.variables)
    said = world.author("replay", tmp_path / "result", "-o", tmp_path / "replay", "--json", **nowhere)
    assert (said.json["outcome"], said.json["endorsed"]) == ("identical", 1)


def test_check_names_the_address_that_a_control_wanted(world, tmp_path):
    case = write_mirror_case(
        tmp_path / "case", reference=f"{UV} --target lib https://forge.invalid/a-1-py3-none-any.whl"
    )
    shutil.copy(world.case / "case.lock", case)
    said = world.author("case", "check", case, "--repeat", 1, code=1, **world.upstream.variables)
    assert "wanted https://forge.invalid" in " ".join(said.out.split())


def test_unfiltered_is_said_everywhere_and_refused_for_a_core_case(world, tmp_path):
    case, result = write_mirror_case(tmp_path / "case", mirrors=("pypi", "debian")), tmp_path / "result"
    shutil.copy(world.case / "case.lock", case)
    release = "http://127.0.0.1:14101/debian/dists/bookworm/Release"
    reads = write_candidate(
        tmp_path / "reads", f"{INSTALLS}; python -c 'import urllib.request as r; r.urlopen(\"{release}\")'"
    )
    author, variables = world.author, world.upstream.variables
    assert "unfiltered" in author("run", case, "-c", reads, "-o", result, **variables).out
    author("publish", result, tmp_path / "public")
    author("report", tmp_path / "public", "-o", tmp_path / "report.md")
    assert "unfiltered" in (tmp_path / "report.md").read_text()
    assert "unfiltered" in author("verify", tmp_path / "public").out
    text = (case / "case.toml").read_text().replace("synthetic_supplement", "core")
    (case / "case.toml").write_text(f'{text}\n[source]\nevent = "An event"\nevidence = "Its log"\n')
    said = author("run", case, "-c", reads, "-o", tmp_path / "core", code=2, **variables)
    assert "AMBIT_REPLAY_DEBIAN_SNAPSHOT" in said.err


def test_a_case_without_mirrors_loads_none_of_their_code(author, tmp_path):
    case = write_case(tmp_path / "plain", reference="echo hello > greeting.txt")
    run = ("run", case, "-c", case / "controls/reference", "-o", tmp_path / "result")
    imported = author.in_new_process(*run, PYTHONPROFILEIMPORTTIME="1").err
    assert "ambit_replay.runs.judge" in imported
    assert "gateway.mirrors" not in imported
