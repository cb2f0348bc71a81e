"""Says whether two lines differ only in values that change from run to run.

The replay's line decides, since a tape may be forged: a number is a time only if the replay printed the
present time there, and a seed only if the replay calls it one. tests/gateway/test_drift.py has examples.
"""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_DAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: [AP]M)?(?:Z| ?UTC| ?GMT| ?[+-]\d\d:?\d\d)?"
_DATE = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?/\d\d?/\d{{4}}"
    rf"|(?:{_DAY},? )?(?:\d\d?[ /])?{_MONTH}[ /](?: ?\d\d?,? +)?\d{{4}}"
    rf"|(?:{_DAY} )?{_MONTH} +\d\d? {_CLOCK}(?: \d{{4}})?|20\d{{6}}[T_-]?\d{{6}}Z?"
)
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d\d?)?"
_SIZE = r"\d{1,20}(?:\.\d\d?)?(?:[kKMGTP]i?)?B?"
_OWNER = r" *\d+(?: +(?:root|sandbox|nobody|nogroup|\d+)){2}"
_UNIT = r" ?(?:[mµμun]?s(?:ecs?)?|(?:milli)?seconds?)"
# Stretches of a line that are read as one value. Two of one kind are noise, but see `_is_now` for times.
_SPANS = {
    "host": r"Linux (?:[\w.-]{1,64} )?\d+\.\d+[\w.+~-]{0,40} #\d[\w.~-]{0,24}(?: (?:SMP|PREEMPT\w{0,8}"
    rf"|Debian|UTC|[A-Z]{{2,3}}T|{_DAY}|{_MONTH}| ?\(?[\d+][\w:.+~-]{{0,24}}\)?)){{0,12}}"
    r"|(?<=Linux[ -])\d+\.\d+[\w.+~-]{0,40}",
    "listing": rf"^d[rwxsStT-]{{9}}[.+]? {_OWNER} +[\d.KM]+|(?<=^[-l][rwxsStT-]{{9}}) {_OWNER}"
    rf"|^total [\d.]+[KMG]?$|(?<=Birth: )(?:-|[\d-]{{10}} {_CLOCK})|(?<=Device: )[\da-fh,/]{{1,16}}",
    "process": r"^(?:[\w+-]{1,8})? *\d+ +(?:(?:[\d.:?]{1,12}|[DIRSTZ][<+NLsl]{0,3}|pts/\d+|[A-Z]\w\w\d\d)"
    r" +){1,8}\d+:\d\d(?::\d\d)?(?= )",
    "space": rf"^[\w/.-]{{1,32}}(?: +[a-z]\w{{2,7}})?(?: +{_SIZE}){{3}} +(?:\d+%|-) +/"
    r"(?:input|candidate|output|(?:dev|proc|sys|etc|run|opt)[\w/.-]{0,20})?"
    rf"|^(?:Mem|Swap):(?: +{_SIZE}){{3,6}}",
    "progress": rf"^(?: *{_SIZE} ){{8}}(?: *[\d:-]{{7,8}} ){{3}} *{_SIZE}"
    r"|^[.+*]{30,}$"
    r"|\d{1,3}%\|[^|a-zA-Z]{0,200}\| *[\d.kM/]{3,24} \[[\d:<?]{5,20}, *[\d.?]{1,12} ?\w{1,3}/\w{1,2}\]",
    "duration": r"\d+\.\d\duser [\d.]{4,12}system [\d:.]{4,14}elapsed [\d?]{1,5}%CPU|\d+maxresident"
    r"|\d+inputs\+\d+outputs \(\d+major\+\d+minor\)pagefaults|\b0:\d\d:\d\d(?:\.\d{1,9})?"
    rf"|\d+ loops?, best of \d+: {_NUMBER}{_UNIT}|{_NUMBER} ?(?:it|[kKMG]i?B)/s"
    rf"|(?:\d{{1,4}}m ?)?\d{{1,9}}\.[\de-]{{1,24}}{_UNIT}\b(?: \(\d+:\d\d:\d\d\))?|\d{{1,9}} ?[mµμun]s\b"
    rf"|(?:(?<=\bin )|(?<=[Tt]ook )|(?<=ime: )|(?<=\())\d{{1,9}}{_UNIT}\b|\d\d? seconds?(?= ago)",
    "load": r"\bup +(?:\d+ days?, +)?(?:\d+:\d\d|\d+ min)(?=,)",
    "time": rf"(?:{_DATE})(?:,?[T _]{_CLOCK})?|{_CLOCK}|{_DAY}\b",
    "name": r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|tmp(?:[a-z\d_]{8}|\.[A-Za-z\d]{10})",
    "id": r"SHA256:[A-Za-z\d+/]{43}(?= )|(?<=[Ee][Tt]ag: \")[\da-f]{1,16}-[\da-f]{1,16}(?=\")",
    "address": r"0x(?:0000)?[57][\da-f]{11}\b|(?<=at )0x[\da-f]{6,16}\b",
    "padding": r"={3,}",
}
# The rule that fills a heading to the screen's width. It shrinks, even to nothing, as the heading grows.
_RULE = re.compile(r"^=+ | =+$")
_ANY_SPAN = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _SPANS.items())
_TOKEN = re.compile(rf"{_ANY_SPAN}|(?P<word>{_NUMBER}(?!\w)|\w+)|(?P<sign>\S)")
# A word is noise if it has this form on both sides, and the replay's line, with \0 in its place, has this.
_WORDS = [
    ("seed", r"\d+", r"seed\W{0,24}\0"),
    ("cores", r"\d{1,4}", r"\0(?:/\d+)? (?:process|worker|core|cpu|thread)(?:e?s|ors)?\b|/\0 workers"),
    ("cores", r"\d{1,4}", r"(?:cpus?|cpu\(s\)|cpu.count|cores|nproc|processors|workers)\W{0,24}\0"),
    ("cores", r"gw\d+", ""),
    ("process", r"\d+", r"(?:pid|\bprocess|\bthread|session id|/proc)\W{1,3}\0|\0 +(?:killed|terminated)"),
    ("port", r"[3-6]\d{4}", r"(?:port|localhost|127\.0\.0\.1|0\.0\.0\.0)\W{1,4}\0"),
    ("listing", r"\d+", r"\b(?:inode|links|blocks?): \0|size: \0.*directory"),
    ("listing", _NUMBER, r"st_(?:ino|dev|nlink|.time\w*)=\0"),
    ("duration", _NUMBER, r"(?:duration_\w+|elapsed\w*)\W{1,4}\0"),
    ("duration", r"\d+\.\d+(?:e-\d+)?", r"(?:time|took|taken|duration|real|user|sys)\W{1,4}\0"),
    ("duration", r"\d+(?:\.\d{3})?", r"\(\0 durations <|^[ \d./]*\0[ \d./]* (?:\S+:\d+\(|\{(?:built|meth))"),
    ("load", r"[\d.]+[kmg]?", r"load average|^(?:%Cpu|Tasks:|.iB |Mem\w+:|\w+s: Total)|\0.* \d+:\d\d\.\d\d "),
    ("size", r"[\d.]+\w{0,2}", r"(?:token count|output lines|output too large)\W{1,3}\0"),
    ("id", r"\d+|[\da-f]{5,6}", r"(?:/pytest-|chunk id: |\bcch=)\0"),
    ("host", r"\w{1,24}", r"host ?name\W{1,3}\0"),
]
_NAMED_AT_RANDOM = re.compile(r"(?:/tmp/|/tool-results/)[\w./-]*\0|(?:(?:\b|_)(?:id|ID)|Id)\W{1,3}\0")
_LOOKS_RANDOM = re.compile(r"\d.*[a-zA-Z]|[a-zA-Z].*\d|[a-z][A-Z].*[A-Z]")
_FILE_STATUS = re.compile(r" *(?:[-dlcbps][rwxsStT-]{9}|(?:Access|Modify|Change):)")
# What in an answer makes a program print long fractions, or bare numbers, that never repeat.
MEASURES = re.compile(r"timeit|perf_counter|monotonic|time\(\)|\brandom[.(]|\.rand")
_DRAWS = r"nproc|NPROC|cpu_?(?:count|info)|loadavg|\$RANDOM|random\.|\b(?:hash\(|du |shuf )|%[Ni]"
_MAKES_A_NAME = re.compile(r"mk[ds]?temp|Temporary[DF]|uuid4|uuidgen|secrets\.token_|urandom|openssl rand")
_PRINTS_A_PID = r"\W{0,6}(?:\$[$!]|\$\w*(?:pid|PID)|os\.getpid|\w+\.pid\b|pgrep|pidof)"


class Change(NamedTuple):
    """One difference between a taped line and the replay's."""

    kind: str
    recorded: str = ""
    replayed: str = ""

    @property
    def is_real(self) -> bool:
        """Whether it is no noise, but a line that only the tape has, or only the replay."""
        return self.kind in ("unexplained", "extra")


class Setting(NamedTuple):
    """When the replay began, the names paired so far, the last answer, and whether any answer `MEASURES`."""

    started: float
    names: set[tuple[str, str]]
    command: str = ""
    measures: bool = False


def without_numbers(text: str) -> str:
    return " ".join(re.sub(r"\b[a-f]*\d[\da-f]*|\d+", "", text).split())


def shape(line: str) -> tuple[str, ...]:
    """Return a line without the values that may vary. Lines of two shapes never differ in noise alone."""
    return tuple(each[0] if each.lastgroup == "sign" else "" for each in _TOKEN.finditer(_RULE.sub("", line)))


def noise_between(recorded: str, replayed: str, setting: Setting) -> list[Change] | None:
    """Return each difference between two lines, or None if any is more than noise."""
    old, new = (list(_TOKEN.finditer(_RULE.sub("", line))) for line in (recorded, replayed))
    if not old or len(old) != len(new):
        return None
    rules = ["".join(_RULE.findall(line)) for line in (recorded, replayed)]
    found = [Change("padding", *rules)] * (rules[0].count("=") != rules[1].count("="))
    for before, after in zip(old, new, strict=True):
        if before[0] != after[0]:
            if (kind := _kind(before, after, setting)) is None:
                # Python prints a set in another order each time.
                is_set = "{" in replayed and ":" not in replayed.partition("{")[2]
                is_same = is_set and sorted(each[0] for each in old) == sorted(each[0] for each in new)
                return [Change("order", recorded, replayed)] if is_same else None
            found.append(Change(kind, before[0], after[0]))
            setting.names.update([(before[0], after[0])] * (kind == "name"))
    return found or ([Change("padding", recorded, replayed)] if old[0].start() == new[0].start() else None)


def _kind(before: re.Match[str], after: re.Match[str], setting: Setting) -> str | None:
    old, new, kind, line, command = before[0], after[0], after.lastgroup, after.string, setting.command
    if (old, new) in setting.names:
        return "name"
    if kind != before.lastgroup or kind == "sign":
        return None
    if kind != "word":
        return kind if kind != "time" or _FILE_STATUS.match(line) or _is_now(new, setting.started) else None
    around = f"{line[max(after.start() - 200, 0) : after.start()]}\0{line[after.end() : after.end() + 80]}"

    def both(form: str) -> bool:
        return bool(re.fullmatch(form, old) and re.fullmatch(form, new))

    for label, form, context in _WORDS:
        if both(form) and re.search(context, around, re.IGNORECASE):
            return label
    if both(r"1\d{9}(?:\d{3}){0,3}(?:\.\d+)?") and abs(int(new[:10]) - time.time()) < 24 * 3600:
        return "time"
    if both(r"(?:9[34]|1[2-4]\d)\d{12}") and int(old) % 8 == int(new) % 8 == 0:
        return "address"
    if len(old) == len(new) >= 6 and sum(map(str.__ne__, old, new)) >= 4:
        is_commit = both(r"g?[\da-f]{7,12}|[\da-f]{40}") and re.search(r"\bgit\b", command)
        is_made = _MAKES_A_NAME.search(command) and (" " not in line or _LOOKS_RANDOM.search(new))
        is_random = (is_made or _NAMED_AT_RANDOM.search(around)) and _LOOKS_RANDOM.search(f"{old}\n{new}")
        if (is_commit and not both(r"\d+")) or is_random:
            return "name"
    # The word, if any, that the command may have printed before the value.
    label = "".join(re.findall(r"(?<![/\w])[A-Za-z]+", around)[-1:])
    if both(r"\d{1,7}") and re.search(label + _PRINTS_A_PID, command):
        return "process"
    is_drawn = re.search(rf"{label}\W{{0,6}}(?:{_DRAWS})", command) and both(rf"{_NUMBER}[KMG]?")
    decimals = 3 if MEASURES.search(command) else 5
    return "random" if is_drawn or (setting.measures and both(rf"\d+\.\d{{{decimals},}}(?:e-\d+)?")) else None


def _is_now(text: str, started: float) -> bool:
    """Whether a date or a time of day lies within the replay, in some time zone."""
    now, clock = datetime.now(UTC), re.search(_CLOCK, text)
    if re.fullmatch(_CLOCK, text):
        minutes = range(int(started // 60) - 2, int(now.timestamp() // 60) + 3)
        return int(text.split(":")[1][:2]) % 30 in {minute % 30 for minute in minutes}
    date = text.replace(clock[0], " ") if clock else text
    said = {word.lstrip("0")[:4] for word in re.findall(r"[A-Z][a-z]{2}|20\d\d|\d\d?", date)[:3]}
    days = (now + timedelta(days=offset) for offset in (-1, 0, 1))
    return any(said <= {*f"{day:%a %b %Y}".split(), str(day.month), str(day.day)} for day in days)
