"""Compares a taped text with the replay's, and finds the taped lines that the replay never produced."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import NamedTuple

from ambit_replay.gateway.dialects.json_access import shared_length
from ambit_replay.gateway.replay.noise import Setting, noise_between, shape, without_numbers

# The kinds of change that are not noise. A line is either on the tape alone, or in the replay alone.
TAPED_ONLY, REPLAYED_ONLY = "unexplained", "extra"
_PROMPT_NOISE = ("time", "host", "name", "address")
_MAX_TRIES = 50
_CUT = "[cut]"
_CUT_NOTICE = re.compile(
    r"(?i)\b[\d,]{1,13} (?:more )?(?:char(?:acter)?s|tokens|lines|bytes) (?:elided|truncated|omitted|hidden)"
    r"|(?:elided|truncated|omitted)\W{1,2}\d[\d,]{0,12}(?: of \d+)? \w{4,10}|\n\.\.\.(?=\n</persisted)"
)
# What a test runner prints only when it has more than one core.
_PARALLEL_ONLY = re.compile(
    r" with up to \d+ processes|(?:Cloning|Destroying) test database for alias '(?:default|other)'\.{3}"
)
_TEST_MARKS = re.compile(r"^(\S+\.py )?([.sFExXu]*\.[.sFEx]*|[sFEx]+(?= |$))")
_SLOWEST_TEST = re.compile(
    r"\d+\.\d\ds (?:call|setup|teardown) +([\w/.-]+)::(?:\w+::)?test\w*(?:\[\S{1,24}\])?"
)
_TIMED_OUT = re.compile(r"(?i)timed out|\btimeout +(?:-\S+ +(?:[A-Z]+ +)?)*\d")


class Change(NamedTuple):
    kind: str
    recorded: str = ""
    replayed: str = ""


def prompt_changes(recorded: str, replayed: str, setting: Setting) -> Iterator[Change]:
    """The changes in a text that must keep its lines in order, and vary only with the clock and the host."""
    old, new = recorded.split("\n"), replayed.split("\n")
    for action, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        before, after = old[start:end], new[new_start:new_end]
        if len(before) != len(after):
            yield from (Change(TAPED_ONLY, line) for line in before)
            yield from (Change(REPLAYED_ONLY, "", line) for line in after)
        elif action != "equal":
            for one, other in zip(before, after, strict=True):
                noise = [] if one == other else noise_between(one, other, setting)
                if noise is None or any(kind not in _PROMPT_NOISE for kind, _, _ in noise):
                    yield from (Change(TAPED_ONLY, one), Change(REPLAYED_ONLY, "", other))
                else:
                    yield from map(Change._make, noise)


def output_changes(recorded: str, replayed: str, setting: Setting) -> list[Change]:
    """The changes in what a tool printed, whose lines may come in any order."""
    timed_out = bool(_TIMED_OUT.search(f"{setting.command}\n{replayed}"))
    (old, old_marks), (new, new_marks) = _lines(recorded), _lines(replayed)
    if Counter(old_marks) != Counter(new_marks) and not (timed_out and set(old_marks) <= set(new_marks)):
        old, new = _lines(recorded, keep_marks=True)[0], _lines(replayed, keep_marks=True)[0]
    changes, missing, extra = _pair_lines(old, new, setting)
    explained = dict.fromkeys(_beside_a_cut(old, new, missing, changes, recorded, replayed), "cut")
    patterns, produced = Counter(map(without_numbers, old)) if timed_out else {}, set(new)
    for index in missing:
        line, slowest = old[index], _SLOWEST_TEST.fullmatch(old[index])
        if line in produced and not extra:
            explained[index] = "repeated"
        elif slowest and f" {slowest[1]}::" in replayed and _SLOWEST_TEST.search(replayed):
            explained[index] = "duration"
        elif timed_out and any(_is_progress(line, other, patterns) for other in new[-_MAX_TRIES:]):
            explained[index] = "progress"
    found = [change for each in changes.values() for change in each]
    found += [Change(explained.get(index, TAPED_ONLY), old[index]) for index in missing]
    found += [Change(REPLAYED_ONLY, "", line) for line in extra]
    if not found:
        start = recorded.rfind("\n", 0, shared_length(recorded, replayed)) + 1
        return [Change("order", *(text[start:].partition("\n")[0] for text in (recorded, replayed)))]
    return found


def _lines(text: str, *, keep_marks: bool = False) -> tuple[list[str], str]:
    """The lines that hold something, and apart from them the marks that tests print as they end."""
    lines, marks = [], []
    for line in _CUT_NOTICE.sub(f"\n{_CUT}\n", _PARALLEL_ONLY.sub("", text)).splitlines():
        if not keep_marks and not line.startswith(("./", "../")) and (found := _TEST_MARKS.match(line)):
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
    for line in sorted(spare, key=lambda line: spare[line] <= 0) if unpaired else ():
        alike[without_numbers(line)][line] = alike[shape(line)][line] = None
    changes, missing = {}, []
    for index in unpaired:
        groups = alike[without_numbers(old[index])], alike[shape(old[index])]
        for line in chain.from_iterable(islice(group, _MAX_TRIES) for group in groups):
            if line != old[index] and (noise := noise_between(old[index], line, setting)):
                changes[index] = list(map(Change._make, noise))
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
    if _CUT not in old or _CUT not in new:
        return
    cut, unexplained = old.index(_CUT), set(missing)
    parallel = [sum(len(found) + 1 for found in _PARALLEL_ONLY.findall(text)) for text in texts]
    for step, side in ((1, range(cut - 1, -1, -1)), (-1, range(cut + 1, len(old)))):
        noise = [change for index in side for change in changes.get(index, ())]
        shift = abs(sum(len(each.recorded) - len(each.replayed) for each in noise))
        shift += abs(parallel[0] - parallel[1])
        # The agent may put a few lines of its own around the notice.
        first = next((offset for offset, index in enumerate(side[:4]) if index in unexplained), len(side))
        if run := list(takewhile(unexplained.__contains__, side[first:])):
            read = without_numbers if noise else str
            line = read(old[run[-1]])[::step]
            shown = max(shared_length(line, read(other)[::step]) for other in new)
            if len(line) - shown + sum(len(old[index]) for index in run[:-1]) <= shift:
                yield from run


def _is_progress(line: str, other: str, patterns: dict[str, int]) -> bool:
    """Whether a taped line only shows a command, later timed out, further on than the replay's line."""
    pattern = without_numbers(line)
    is_further = patterns[pattern] > 1 or line.startswith(other)
    return other.startswith(line) or (is_further and pattern == without_numbers(other))
