"""The inspector's program: it sizes the deleted files that a job's processes still hold open."""

import contextlib
import glob
import os
import stat
import sys

from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, Multiplexer, write_to_runner


def main() -> None:
    Multiplexer(sys.stdin.buffer.read, write_to_runner).serve(_answer)


def _answer(targets: bytes, channel: Channel) -> None:
    # An overlay is a device of its own.
    devices, sizes = set(), {}
    for target in targets.split():
        with contextlib.suppress(OSError):
            devices.add(os.stat(b"/proc/1/root" + target).st_dev)
    for descriptor in glob.iglob("/proc/[0-9]*/task/*/fd/*"):
        with contextlib.suppress(OSError):
            status = os.stat(descriptor)
            if stat.S_ISREG(status.st_mode) and not status.st_nlink and status.st_dev in devices:
                sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    channel.send(b"%d" % sum(sizes.values()))
    channel.close()
