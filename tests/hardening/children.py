"""Calling a function in a process of its own, which may set limits or mount disks that nobody else sees."""

import multiprocessing

import pytest

# Each child starts with the product imported already, and with none of pytest's threads.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.hardening.test_limits", "tests.hardening.test_disks"])


def _answer(pipe, function, arguments):
    pipe.send(function(*arguments))


def in_child(function, *arguments):
    ours, theirs = _PROCESSES.Pipe()
    process = _PROCESSES.Process(target=_answer, args=(theirs, function, arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        process.join()
        pytest.fail(f"the child ended with {process.exitcode}: past a cap, or with the error that it printed")
    finally:
        process.kill()
        process.join()
