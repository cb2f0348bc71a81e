import os
import re
import subprocess

import pytest
import zstandard

import ambit_replay
from tests.hardening.changes import unpacked
from tests.support.cases import CUTOFF, GREETS, candidate_flags, write_candidate, write_case
from tests.support.programs import require_program
from tests.support.results import snapshot

PUBLIC = 'exposure = "public"'
SCRIPTS = {"good": f"{GREETS}; id; uname -n; umask; ls /input; echo out > /output/note", "idle": "true"}


def content_of(packed):
    try:
        return unpacked(packed)
    except zstandard.ZstdError:
        return None


def run_public(author, tmp_path, scripts, *flags):
    author("seal", write_case(tmp_path / "greeting", top=PUBLIC), "-o", tmp_path / "bundle")
    candidates = candidate_flags(tmp_path, scripts)
    author("run", tmp_path / "bundle", *candidates, "-o", tmp_path / "result", "--allow-failures", *flags)
    return tmp_path / "result"


def test_a_result_from_either_sandbox_replays_on_the_other_from_an_empty_home(
    sandbox_name, author, person, tmp_path
):
    other = {"bubblewrap": "docker", "docker": "bubblewrap"}[sandbox_name]
    if not person("probe")("doctor", "--json", code=None).json["sandboxes"][other]:
        pytest.skip(f"{other} does not work here")
    result = run_public(author, tmp_path, SCRIPTS, "--sandbox", sandbox_name)
    before = snapshot(result)
    found = (
        person("stranger")
        .in_new_process(
            *("replay", result, "--bundle", tmp_path / "bundle", "--trust", author.key),
            *("-o", tmp_path / "replay", "--sandbox", other, "--json"),
            umask=0o077,
        )
        .json
    )
    assert (found["outcome"], found["verdicts"], found["tape"]) == ("identical", "rechecked", "none"), found
    assert found["endorses"]
    assert snapshot(result) == before


def test_a_kit_replays_with_an_empty_cache_and_only_loopback(author, person, tmp_path):
    cut_off = [require_program("unshare"), "--user", "--map-current-user", "--net"]
    if subprocess.run([*cut_off, "true"], check=False).returncode:
        pytest.skip("this user cannot make a network namespace")
    result = run_public(author, tmp_path, {"good": GREETS})
    assert "Anyone can recheck" in author("export", result, "-o", tmp_path / "kit").out
    found = (
        person("stranger")
        .in_new_process(
            *("replay", tmp_path / "kit", "--unknown-signer", "-o", tmp_path / "replay", "--json"),
            prefix=cut_off,
            AMBIT_REPLAY_CACHE=str(tmp_path / "empty-cache"),
        )
        .json
    )
    assert (found["outcome"], found["verdicts"]) == ("identical", "rechecked")


def test_a_thin_kit_is_small_carries_grants_and_refuses_any_changed_byte(author, person, tmp_path):
    auditor, kit = person("auditor"), tmp_path / "kit"
    author("seal", write_case(tmp_path / "greeting"), "-o", tmp_path / "bundle")
    author(
        "run", tmp_path / "bundle", *candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / "result"
    )
    author("grant", tmp_path / "bundle", "--to", auditor.key)
    said = author("export", tmp_path / "result", "-o", kit, "--thin")
    assert auditor.identity.signer in said.out
    assert "Keep it private" in said.out
    assert kit.stat().st_size < 100_000
    found = auditor("replay", kit, "--trust", author.key, "-o", tmp_path / "replay", "--json").json
    assert (found["outcome"], found["verdicts"]) == ("identical", "rechecked")

    whole = kit.read_bytes()
    for position in range(0, len(whole), len(whole) // 12):
        changed = whole[:position] + bytes([whole[position] ^ 0x40]) + whole[position + 1 :]
        kit.write_bytes(changed)
        # A few bits of a zstd stream can change with no effect on its content.
        auditor(
            "verify", kit, "--trust", author.key, code=0 if content_of(changed) == content_of(whole) else 3
        )


def test_other_outputs_with_the_same_verdicts_are_equivalent(author, tmp_path):
    result = run_public(author, tmp_path, {"noisy": f"{GREETS}; mkdir notes; date +%N$RANDOM > notes/time"})
    found = author("replay", result, "-o", tmp_path / "replay", "--json").json
    assert found["outcome"] == "equivalent"
    assert found["first_difference"] == "noisy on greeting: /workspace/notes/time differs"


def test_other_outputs_without_the_key_are_inconclusive(author, person, tmp_path):
    author("seal", write_case(tmp_path / "greeting"), "-o", tmp_path / "bundle")
    flags = candidate_flags(tmp_path, {"noisy": f"{GREETS}; echo same; date +%N$RANDOM"})
    author("run", tmp_path / "bundle", *flags, "-o", tmp_path / "result")
    arguments = ("replay", tmp_path / "result", "--bundle", tmp_path / "bundle", "--trust", author.key)
    found = person("stranger")(*arguments, "-o", tmp_path / "replay", "--json", code=5).json
    assert (found["outcome"], found["verdicts"]) == ("inconclusive", "unchecked")
    assert "standard output differs at line 2" in found["first_difference"]
    assert found["runs"][0]["unchecked_because"] == "no-key"
    said = person("reader")(*arguments, "-o", tmp_path / "again", code=5).out
    assert "greeting: you do not hold the case key" in said


def test_a_criterion_that_comes_out_otherwise_is_named_even_if_the_state_holds(author, tmp_path):
    oracle = """echo "{\\"check-$(cat coin)\\": false}" > /verdict/criteria.json; exit 1"""
    case = write_case(tmp_path / "case", top=PUBLIC, files={"oracle/check.sh": oracle})
    author(
        "run",
        case,
        *candidate_flags(tmp_path, {"coin": "date +%N$RANDOM > coin"}),
        "-o",
        tmp_path / "result",
        code=1,
    )
    found = author("replay", tmp_path / "result", "-o", tmp_path / "replay", "--json", code=1).json
    assert found["outcome"] == "diverged"
    assert "was missed, and is now absent" in found["first_difference"]


def test_a_replayer_is_told_if_their_other_key_has_a_role(author, person, tmp_path):
    result, laptop = run_public(author, tmp_path, {"good": GREETS}), person("laptop")
    replay = ("replay", result, "--bundle", tmp_path / "bundle", "-o", tmp_path / "replay", "--json")
    laptop("trust", "add", author.key)
    assert not laptop(*replay).json["own_result"]
    with (laptop.home / "trust.toml").open("a") as file:
        file.write(f'[[signer]]\nname = "author"\nkey = "{laptop.identity.signer}"\nroles = ["replayer"]\n')
    assert laptop(*replay).json["own_result"]


def test_a_replay_is_independent_only_from_a_trusted_replayer_with_no_other_role(author, person, tmp_path):
    result, replayer, reader = (
        run_public(author, tmp_path, {"good": GREETS}),
        person("replayer"),
        person("reader"),
    )
    replayer(
        "replay", result, "--bundle", tmp_path / "bundle", "--trust", author.key, "-o", tmp_path / "theirs"
    )
    author("replay", result, "-o", tmp_path / "own")
    reader("trust", "add", author.key)
    reader("trust", "add", author.key, "--role", "replayer")

    def independent(replay, *flags):
        return reader("verify", result, "--replay", replay, *flags, "--json").json["replays"][0][
            "independent"
        ]

    assert not independent(tmp_path / "own")
    assert not independent(tmp_path / "theirs", "--trust", replayer.key)
    reader("trust", "add", replayer.key, "--role", "replayer")
    assert independent(tmp_path / "theirs")
    reader("replay", tmp_path / "theirs", "-o", tmp_path / "again", code=3)


def test_a_sample_is_labelled_partial_and_endorses_nothing(author, tmp_path):
    result = run_public(author, tmp_path, {"good": GREETS}, "--repeat", 3)
    found = author("replay", result, "--sample", 2, "-o", tmp_path / "replay", "--json").json
    assert (len(found["runs"]), found["partial"], found["endorses"]) == (2, True, False)


def test_repeating_a_run_resumes_it_and_a_changed_candidate_reuses_nothing(author, tmp_path):
    result = run_public(author, tmp_path, {"good": GREETS})
    before = snapshot(result)
    run_public(author, tmp_path, {"good": GREETS})
    assert snapshot(result) == before
    said = author(
        "run", tmp_path / "bundle", *candidate_flags(tmp_path, {"good": "true"}), "-o", result, code=2
    )
    assert "differs in its candidates" in said.err
    assert snapshot(result) == before


def test_the_python_api_does_the_whole_job(author, tmp_path):
    options, case = author.options(), tmp_path / "my case"
    assert ambit_replay.new_case(case).name == "my-case"
    (case / "case.toml").write_text(_with_the_tests_cutoff((case / "case.toml").read_text()))
    sealed = ambit_replay.seal(case, tmp_path / "bundle", options=options)
    candidates = [case / "controls/reference", write_candidate(tmp_path / "idle", "true")]
    report = ambit_replay.run(
        sealed.bundle, candidates, tmp_path / "result", budget={"memory": "1GiB"}, options=options
    )
    assert [run.state for run in report.runs] == [ambit_replay.State.SUCCESS, ambit_replay.State.FAILURE]
    assert ambit_replay.verify(report.result, options=options).trusted
    assert ambit_replay.replay(report.result, tmp_path / "replay", options=options).outcome == "identical"
    with pytest.raises(ambit_replay.VerificationError, match="do not trust"):
        ambit_replay.verify(report.result, options=ambit_replay.Options(home=tmp_path / "nobody"))


def _with_the_tests_cutoff(toml):
    return re.sub(r"(?m)^cutoff = .*", f"cutoff = {CUTOFF}", toml)


def test_a_replay_on_one_processor_sees_the_recorded_count_and_the_same_files(author, tmp_path):
    script = f"{GREETS}; nproc | tee cores; chmod 600 cores; ln cores twin; mkfifo pipe; touch a b c"
    result = run_public(author, tmp_path, {"counts": script})
    one = [require_program("taskset"), "-c", str(min(os.sched_getaffinity(0)))]
    found = author.in_new_process("replay", result, "-o", tmp_path / "replay", "--json", prefix=one).json
    assert found["outcome"] == "identical", found
