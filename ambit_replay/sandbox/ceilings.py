"""Holding a job to its disk limit in a tmpfs, which is watched and has a hard ceiling.

A machine's supervisor runs this too, with only the standard library.
"""

import os
from typing import NamedTuple

LOOK_SECONDS = 0.02
# The ceiling lies further past the limit than a job can write between two looks. So a job is caught
# over the limit before it is refused room, and cannot just fail, tidy up and seem to have kept within it.
HEADROOM_BYTES = 128 * 2**20
_HEADROOM_FILES = 2**15
# Empty files take no pages, so their number has a bound of its own.
_BYTES_PER_FILE = 4096
_SPARE_FILES = 1024
DISK_ENFORCEMENT = (
    f"capped {HEADROOM_BYTES // 2**20} MiB past the limit; "
    f"measured every {LOOK_SECONDS * 1000:.0f} ms and at the end, and killed when over"
)


class DiskCeiling(NamedTuple):
    """What a tmpfs held when a job started, and how many bytes the job may add."""

    given_bytes: int
    given_files: int
    limit: int

    @property
    def most_bytes(self) -> int:
        return self.given_bytes + self.limit

    @property
    def most_files(self) -> int:
        return self.given_files + self.limit // _BYTES_PER_FILE + _SPARE_FILES

    @property
    def hard_bytes(self) -> int:
        return self.most_bytes + HEADROOM_BYTES

    @property
    def hard_files(self) -> int:
        return self.most_files + _HEADROOM_FILES

    def is_passed(self, used_bytes: int, used_files: int) -> bool:
        return used_bytes > self.most_bytes or used_files > self.most_files


def usage_of(tmpfs: int | str) -> tuple[int, int]:
    """Return the bytes and the files that a tmpfs holds."""
    usage = os.statvfs(tmpfs)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize, usage.f_files - usage.f_ffree
