"""`verify` of the bundle with a base of 1 GB, against `zstd -d` piped to `openssl sha256` on that base."""

from benchmarks.large_base import set_up, shell
from benchmarks.timing import ROUNDS, command, in_turns, print_times


def main(_folder):
    inputs = set_up()
    base = max((inputs / "large.bundle/blobs/sha256").iterdir(), key=lambda path: path.stat().st_size)
    sides = (
        lambda: command(inputs, "verify", "large.bundle"),
        lambda: shell(base.parent, f"zstd -dc < {base.name} | openssl sha256"),
    )
    # This fills the page cache.
    sides[0]()
    ours, stock = in_turns(*sides, rounds=2 * ROUNDS - 1)
    print_times(f"verify ({ours.megabytes:.0f} MB) / zstd -d | openssl sha256", ours, stock)
