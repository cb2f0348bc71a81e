"""The inspector's program: it sizes the deleted files that a job's processes still hold open."""

import contextlib
import glob
import os
import stat
import sys

from ambit_replay.sandbox.docker.inside.lanes import Lane, Lanes, write_to_runner


def main() -> None:
    Lanes(sys.stdin.buffer.read, write_to_runner).serve(_answer)


def _answer(device: bytes, lane: Lane) -> None:
    sizes = {}
    for descriptor in glob.iglob("/proc/[0-9]*/task/*/fd/*"):
        with contextlib.suppress(OSError):
            status = os.stat(descriptor)
            if stat.S_ISREG(status.st_mode) and not status.st_nlink and status.st_dev == int(device):
                sizes[status.st_ino] = status.st_blocks * 512
    lane.send(b"%d" % sum(sizes.values()))
    lane.close()
