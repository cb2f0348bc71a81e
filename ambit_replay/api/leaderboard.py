"""Ranks signed submissions: the `leaderboard` command."""

from dataclasses import dataclass
from typing import get_args

from ambit_replay.api.arguments import Paths, path_list
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError
from ambit_replay.formats.submission import Dimension
from ambit_replay.options import Options
from ambit_replay.reports.leaderboard import Entry, entries_by, read_aggregate
from ambit_replay.results.folder import SUFFIX
from ambit_replay.results.verify_witness import require_consistent_heads
from ambit_replay.store.config_files import unknown_name


@dataclass(frozen=True)
class Leaderboard:
    """A board's entries, ranked by one measure."""

    by: Dimension
    suite: str
    entries: tuple[Entry, ...]
    refused: int


def leaderboard(
    boards: Paths, *, by: Dimension = "capability", options: Options | None = None
) -> Leaderboard:
    """Verify the entries of a board, and rank them.

    Args:
        boards: Board folders, or individual entries' files.
        by: The measure to rank by.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    if by not in get_args(Dimension):
        raise InputError(f"There is an {unknown_name('dimension', by, get_args(Dimension))}")
    if not path_list(boards):
        raise InputError("There is no board to read.", "Name the folder that `submission -o` wrote.")
    paths = []
    for board in path_list(boards):
        found = [board] if board.is_file() else sorted(board.glob(f"[!.]*{SUFFIX}"))
        if not found:
            raise InputError(f"{board} holds no aggregate.", "Name the folder that `submission -o` wrote.")
        paths += found
    with CommandContext(options) as context:
        verifier = context.keyring.verifier()
        aggregates = [read_aggregate(path, verifier) for path in paths]
    require_consistent_heads(
        (seen.signer, seen.head) for each in aggregates if (seen := each.predicate.witness)
    )
    suites = {each.predicate.suite: path for each, path in zip(aggregates, paths, strict=True)}
    if len(suites) != 1:
        raise InputError(
            f"{' and '.join(map(str, list(suites.values())[:2]))} are for different sets of cases.",
            "Keep one board for each version of a suite.",
        )
    refused = len({each.predicate.result for each in aggregates if each.predicate.refusal})
    return Leaderboard(by, next(iter(suites)), tuple(entries_by(by, aggregates)), refused)
