"""Compares a taped text with the replay's, and finds the taped lines that the replay never produced."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, dropwhile, islice, takewhile, zip_longest

from ambit_replay.gateway.dialects.json_access import shared_length
from ambit_replay.gateway.replay.noise import Change, Setting, noise_between, shape, without_numbers

TAPED_ONLY, REPLAYED_ONLY = "unexplained", "extra"
_PROMPT_NOISE = ("time", "host", "name", "id", "address")
# How many lines a taped line is tried against, until so many are unexplained that one more hardly matters.
_MAX_TRIES, _MANY = 50, 200
_CUT, _TAG = "[cut]", re.compile(r"\W*(?:</?\w+>)?")
_CUT_NOTICE = re.compile(
    r"(?i)…?\b[\d,]{1,13} (?:more )?(?:char(?:acter)?s|tokens|lines|bytes) (?:elided|truncated|omitted)…?"
    r"|(?:elided|truncated|omitted)\W{1,2}\d[\d,]{0,12}(?: of \d+)? \w{4,10}|\n\.\.\.(?=\n</persisted)"
)
# What Django prints only with several cores, timeit under load, `ps` on Docker, and Python in deep recursion.
_OPTIONAL = re.compile(
    r" with up to \d+ processes|(?:Cloning|Destroying) test database for alias '(?:default|other)'\.{3}"
    r"|\[Previous line repeated \d{1,6} more times?\]"
    r"|:0: UserWarning: The test results are likely unreliable\. The worst time \([\d.e+]+ .?sec\) was more "
    r"than four times slower than the best time \([\d.e+]+ .?sec\)\."
    r'|(?m:^(?:sandbox|root)? *1 [\d .:?Ss]{8,70} (?:/bin/sh -c eval "\$_gate"|sh)$)'
)
_TEST_MARKS = re.compile(r"(\S+\.py )?([sFExXu]*+\.[.sFExXu]*+(?![a-z_/])|[sFEx]+(?= +\[|$))")
_SLOWEST_TEST = re.compile(r"\d+\.\d\ds (?:call|setup|teardown) +([\w/.-]+)::(?:\w+::)?test[\w\[\].-]*")


def prompt_changes(recorded: str, replayed: str, setting: Setting) -> Iterator[Change]:
    """The changes in a text that must keep its lines in order, and vary only with the clock and the host."""
    old, new = recorded.split("\n"), replayed.split("\n")
    for _, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        for one, other in zip_longest(old[start:end], new[new_start:new_end]):
            noise = [] if one == other else noise_between(one or "", other or "", setting)
            if noise is None or any(each.kind not in _PROMPT_NOISE for each in noise):
                noise = [Change(TAPED_ONLY, one)] if one is not None else []
                noise += [Change(REPLAYED_ONLY, "", other)] if other is not None else []
            yield from noise


def output_changes(recorded: str, replayed: str, setting: Setting) -> list[Change]:
    """The changes in what a tool printed, whose lines may come in any order."""
    timed_out = "timed out" in replayed or re.search(r"\btimeout +(-\S+ +([A-Z]+ +)?)*\d", setting.command)
    (old, old_marks), (new, new_marks) = _lines(recorded), _lines(replayed)
    if Counter(old_marks) != Counter(new_marks) and not (timed_out and set(old_marks) <= set(new_marks)):
        old, new = _lines(recorded, keep_marks=True)[0], _lines(replayed, keep_marks=True)[0]
    changes, missing, extra = _pair_lines(old, new, setting)
    beside = _beside_a_cut(old, new, missing, changes, recorded, replayed)
    explained = dict.fromkeys(beside if _CUT in old and _CUT in new else (), "cut")
    # A command that timed out may have got further on the tape, through more lines of one pattern.
    steps = Counter(map(without_numbers, old)) & Counter(2 * [*map(without_numbers, new)])
    produced, slowest = set(new), {found[1] for line in new if (found := _SLOWEST_TEST.fullmatch(line))}
    for index, line in ((index, old[index]) for index in missing):
        counts_on = any(line.startswith(end) and not without_numbers(line[len(end) :]) for end in extra[-2:])
        is_begun = any(each.startswith(line) for each in new[-_MAX_TRIES:])
        if timed_out and (steps[without_numbers(line)] > 1 or counts_on or is_begun):
            explained[index] = "progress"
        elif line in produced and not extra:
            explained[index] = "repeated"
        elif (test := _SLOWEST_TEST.fullmatch(line)) and test[1] in slowest:
            explained[index] = "duration"
    noted = [*chain(*changes.values()), *(Change(explained.get(n, TAPED_ONLY), old[n]) for n in missing)]
    noted += [Change(REPLAYED_ONLY, "", line) for line in extra]
    start = recorded.rfind("\n", 0, shared_length(recorded, replayed)) + 1
    return noted or [Change("order", *(text[start:].partition("\n")[0] for text in (recorded, replayed)))]


def _lines(text: str, *, keep_marks: bool = False) -> tuple[list[str], str]:
    """The lines that hold something, and apart from them the marks that tests print as they end."""
    lines, marks = [], []
    for line in _CUT_NOTICE.sub(f"\n{_CUT}\n", _OPTIONAL.sub("", text)).splitlines():
        if not keep_marks and (found := _TEST_MARKS.match(line)):
            marks.append(found[2])
            line = (found[1] or "") + line[found.end() :].strip()
        if line.strip():
            lines.append(line)
    return lines, "".join(marks)


def _pair_lines(
    old: list[str], new: list[str], setting: Setting
) -> tuple[dict[int, list[Change]], list[int], list[str]]:
    """The noise in each taped line, the taped lines with no counterpart, and the replay's with none."""
    spare, unpaired = Counter(new), []
    for index, line in enumerate(old):
        spare[line] -= 1
        if spare[line] < 0:
            unpaired.append(index)
    alike: defaultdict[object, dict[str, None]] = defaultdict(dict)
    for line in sorted(dict.fromkeys(new), key=lambda line: spare[line] <= 0) if unpaired else ():
        alike[without_numbers(line)][line] = alike[shape(line)][line] = None
    changes: dict[int, list[Change]] = {}
    missing: list[int] = []
    for index in unpaired:
        groups = alike[without_numbers(old[index])], alike[shape(old[index])]
        for line in chain.from_iterable(
            islice(group, _MAX_TRIES if len(missing) < _MANY else 1) for group in groups
        ):
            if line != old[index] and (noise := noise_between(old[index], line, setting)):
                changes[index] = noise
                spare[line] -= 1
                for group in groups:
                    # Moved to the back, so that lines which come in order are paired at the first try.
                    group[line] = group.pop(line, None)
                break
        else:
            missing.append(index)
    return changes, missing, list(spare.elements())


def _beside_a_cut(
    old: list[str], new: list[str], missing: list[int], changes: dict[int, list[Change]], *texts: str
) -> Iterator[int]:
    """Noise moves the place where an agent cuts long output, by as many characters as the noise added."""
    cut, unexplained = old.index(_CUT), set(missing)
    optional = [sum(len(found) + 1 for found in _OPTIONAL.findall(text)) for text in texts]
    for step, side in ((1, range(cut - 1, -1, -1)), (-1, range(cut + 1, len(old)))):
        added = sum(len(each.replayed) - len(each.recorded) for n in side for each in changes.get(n, ()))
        beyond_tags = dropwhile(lambda n: n not in unexplained and _TAG.fullmatch(old[n]), side)
        if run := list(takewhile(unexplained.__contains__, beyond_tags)):
            # Its numbers are passed over only if it is one of several lines like it that hold noise.
            pattern = without_numbers(old[run[-1]])[::step]
            is_noisy = any(
                without_numbers(old[n])[::step][: len(pattern) or None] == pattern for n in changes
            )
            read = without_numbers if is_noisy else str
            line = read(old[run[-1]])[::step]
            unseen = len(line) - max(shared_length(line, read(other)[::step]) for other in new)
            if unseen + sum(len(old[n]) for n in run[:-1]) <= max(added + optional[1] - optional[0], 0):
                yield from run
