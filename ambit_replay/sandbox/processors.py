"""The files that tell a job how many processors it has, so that a replay can be told the same."""

import functools
import re
from collections.abc import Iterator

from ambit_replay.store.trees.entries import Entry, Kind, file_entry

_CPU_FOLDER = b"devices/system/cpu"
_OWN_NUMBER = re.compile(r"^(processor|core id|apicid|initial apicid)(\s*):.*", re.MULTILINE)
_COUNT = re.compile(r"^(siblings|cpu cores)(\s*):.*", re.MULTILINE)


@functools.lru_cache(maxsize=8)
def cpuinfo(count: int, host_cpuinfo: str) -> str:
    """A `/proc/cpuinfo` with `count` processors, each like the host's first."""
    first = _COUNT.sub(rf"\1\2: {count}", host_cpuinfo.partition("\n\n")[0])
    return "".join(_OWN_NUMBER.sub(rf"\1\2: {number}", first) + "\n\n" for number in range(count))


def sys_entries(count: int, host_cpuinfo: str) -> Iterator[Entry]:
    """A `/sys` that lists `count` processors, and nothing else of the host's."""
    for number in range(count):
        yield Entry(b"%s/cpu%d" % (_CPU_FOLDER, number), Kind.FOLDER)
    # Allocators size their tables by what is possible, and index them by the real processor's number.
    real = [int(number) + 1 for number in re.findall(r"^processor\s*: (\d+)", host_cpuinfo, re.MULTILINE)]
    for name, size in {b"online": count, b"present": count, b"possible": max([count, *real])}.items():
        yield file_entry(b"%s/%s" % (_CPU_FOLDER, name), b"0-%d\n" % (size - 1) if size > 1 else b"0\n")
    # Docker needs this mount point.
    yield Entry(b"fs/cgroup", Kind.FOLDER)
