"""Every sandbox: each limit ends a job that passes it, and spares one that does not."""

import time
import tracemalloc

import pytest

from ambit_replay.sandbox.base import Mount
from ambit_replay.sandbox.streams import CUT_MARK
from ambit_replay.store.trees.entries import file_entry
from tests.support.jobs import (
    MIB,
    Captured,
    bash,
    make_job,
    make_tree,
    new_marker,
    printed,
    processes_with,
    python,
)


def assert_ended_by(limit, outcome):
    assert (outcome.ending, outcome.limit, outcome.exit_code) == ("limit", limit, None), outcome


@pytest.mark.parametrize("ending", ["sleep 600", "exit"])
def test_a_detached_writer_that_ignores_signals_is_dead_at_capture(sandbox, tools, ending):
    marker = new_marker()
    script = f"""
        trap '' TERM INT HUP; set -m
        (bash -c 'while :; do echo >>log; sleep 0.01; done' {marker} >/dev/null 2>&1 &)
        until test -s log; do sleep 0.01; done; {ending}
    """
    seen = {}

    def look(_):
        seen[time.monotonic()] = processes_with(marker)

    mounts = [Mount("/workspace", writable=True, capture=look)]
    limits = {"seconds": 60 if ending == "exit" else 1}
    outcome = sandbox.run(make_job(tools, bash(script), mounts=mounts, limits=limits))

    assert list(seen.values()) == [[]]
    assert outcome.ended_at <= min(seen)
    if ending == "exit":
        assert printed(outcome) == ""
    else:
        assert_ended_by("seconds", outcome)
        assert outcome.milliseconds >= 1000


def test_memory_is_added_up_over_all_processes(sandbox, tools):
    hog = "python -c 'import time; held = b\"x\" * (48 * 2**20); time.sleep(600)'"
    script = f"for _ in 1 2 3; do {hog} & done; wait -n"
    assert_ended_by("memory", sandbox.run(make_job(tools, bash(script), limits={"memory": 100 * MIB})))


@pytest.mark.parametrize(
    "then",
    ["os._exit(0)", "del held", "open('/tmp/done', 'w')", "os.system('echo >/tmp/done')"],
    ids=["exits", "frees", "writes", "spawns"],
)
def test_a_short_peak_of_memory_always_kills_its_process_and_no_other(sandbox, tools, then):
    burst = f"import os; held = b'x' * (34 << 20); {then}"
    script = f'for _ in 1 2 3 4 5; do python -S -c "{burst}"; echo $?; done; ls /tmp'
    outcome = sandbox.run(make_job(tools, bash(script), limits={"memory": 32 * MIB}))
    assert_ended_by("memory", outcome)
    assert outcome.stdout.kept == b"137\n" * 5


def test_a_job_near_its_memory_limit_may_start_programs_and_map_large_files(sandbox, tools, tmp_path):
    program = """
        import mmap, subprocess
        held = b"x" * (40 * 2**20)
        with open("/input/large", "rb") as file:
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ).find(b"x")
        for _ in range(200):
            subprocess.run(["true"], check=True)
    """
    mounts = [Mount("/input", make_tree(tmp_path, {"large": bytes(30 * MIB)}))]
    printed(sandbox.run(make_job(tools, python(program), mounts=mounts, limits={"memory": 64 * MIB})))


def test_memory_that_no_process_maps_counts_too(sandbox, tools):
    program = """
        import ctypes, os, time
        for _ in range(160):
            os.write(ctypes.CDLL(None).memfd_create(b"held", 0), bytes(2**20))
        time.sleep(600)
    """
    assert_ended_by("memory", sandbox.run(make_job(tools, python(program), limits={"memory": 64 * MIB})))


def test_reserved_and_shared_memory_is_not_held_against_a_job(sandbox, tools):
    program = """
        import mmap, os, time
        reserved = mmap.mmap(-1, 64 * 2**30, mmap.MAP_PRIVATE, prot=0)
        shared = b"x" * (48 * 2**20)
        for _ in range(4):
            if os.fork() == 0:
                break
        time.sleep(0.3)
        print(end="", flush=True)
    """
    printed(sandbox.run(make_job(tools, python(program), limits={"memory": 128 * MIB})))


@pytest.mark.parametrize(
    "start",
    ["os.fork() or time.sleep(600)", "threading.Thread(target=time.sleep, args=[600]).start()"],
    ids=["processes", "threads"],
)
def test_too_many_processes_or_threads_end_the_job(sandbox, tools, start):
    program = f"""
        import contextlib, os, threading, time
        for _ in range(60):
            with contextlib.suppress(OSError, RuntimeError):
                {start}
        time.sleep(600)
    """
    assert_ended_by("processes", sandbox.run(make_job(tools, python(program), limits={"processes": 20})))


def test_a_job_may_have_exactly_its_limit_of_processes(sandbox, tools):
    script = "for _ in {1..19}; do sleep 0.6 & done; wait"
    outcome = sandbox.run(make_job(tools, bash(script), limits={"processes": 20}))
    assert (printed(outcome), outcome.stderr.kept) == ("", b"")


@pytest.mark.parametrize(("stream", "number"), [("stdout", 1), ("stderr", 2)])
def test_a_flood_of_output_is_cut_in_the_middle_in_bounded_memory(sandbox, tools, stream, number):
    script = f"exec >&{number}; echo first; head -c 64M /dev/zero; echo last"
    tracemalloc.start()
    try:
        outcome = sandbox.run(make_job(tools, bash(script), limits={"output": MIB}))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    flooded = getattr(outcome, stream)
    assert (outcome.exit_code, len(flooded.kept), flooded.size) == (0, MIB, 64 * MIB + 11)
    assert flooded.kept.replace(b"\0", b"") == b"first\n" + CUT_MARK + b"last\n"
    assert peak < 32 * MIB


def test_under_the_strict_rule_a_flood_ends_the_job_and_its_start_is_kept(sandbox, tools):
    outcome = sandbox.run(make_job(tools, ["yes"], limits={"output": MIB, "stop_on_output": True}))
    assert_ended_by("output", outcome)
    assert outcome.stdout.kept == b"y\n" * (MIB // 2)


def test_one_byte_too_many_is_reported_with_the_true_size(sandbox, tools):
    outcome = sandbox.run(make_job(tools, ["printf", "12345"], limits={"output": 4, "stop_on_output": True}))
    assert_ended_by("output", outcome)
    assert (outcome.stdout.kept, outcome.stdout.size) == (b"1234", 5)


@pytest.mark.parametrize(
    "script",
    [
        "head -c 64M /dev/zero >big; exit 0",
        "for folder in . /tmp ~ /dev/shm; do head -c 1200K /dev/zero >$folder/part; done; sleep 600",
        "head -c 3M /dev/zero >big; for name in {1..9}; do ln big $name; done",
        "for name in {1..9}; do truncate -s 3M $name; done",
        "printf '%s\\n' {1..9000} | while read -r name; do : >$name; done; exit 0",
    ],
    ids=["then-exits", "spread-out", "hard-links", "sparse", "empty-files"],
)
def test_passing_the_disk_limit_is_reported_and_what_fits_is_captured(sandbox, tools, script):
    script = f"echo right >answer; {script}"
    captured = Captured()
    mounts = [Mount("/workspace", writable=True, capture=captured)]
    assert_ended_by(
        "disk", sandbox.run(make_job(tools, bash(script), mounts=mounts, limits={"disk": 4 * MIB}))
    )
    assert (b"answer", ("file", b"right\n")) in captured.entries
    assert sum(len(content) for _, (_, content) in captured.entries) < 4.1 * MIB


def test_a_huge_sparse_file_is_read_only_up_to_the_limit(sandbox, tools):
    captured = Captured()
    mounts = [Mount("/workspace", writable=True, capture=captured)]
    outcome = sandbox.run(
        make_job(tools, ["truncate", "-s", "1T", "huge"], mounts=mounts, limits={"disk": MIB})
    )
    # A sandbox may refuse to make the file at all.
    assert outcome.exit_code != 0
    [(_, (_, content))] = captured.entries
    assert len(content) < 1.1 * MIB


@pytest.mark.parametrize("size", [8 * MIB, 33 * MIB], ids=["small", "large"])
def test_what_a_job_is_given_does_not_count_against_the_disk_limit(sandbox, tools, tmp_path, size):
    captured = Captured()
    base, laid = make_tree(tmp_path, {"given": bytes(size)}), [file_entry(b"laid", bytes(5 * MIB))]
    mounts = [Mount("/workspace", base, True, None, captured), Mount("/output", None, True, lambda: laid)]
    script = "head -c 3M /dev/zero >new"
    printed(sandbox.run(make_job(tools, bash(script), mounts=mounts, limits={"disk": 4 * MIB})))
    assert captured.entries == [(b"new", ("file", bytes(3 * MIB)))]
