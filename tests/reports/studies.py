"""Studies made from the reports' own data model, for sizes and states that would be slow to run."""

from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.oracle import CriterionResult, Log
from ambit_replay.formats.states import State
from ambit_replay.reports.model import Arm, ReportData, ReportedCase, ReportedRun, SignedResult
from ambit_replay.reports.statistics import RunOutcome
from ambit_replay.reports.transcript.run import RunDetail

STATES = dict(zip("PFIV?U", State, strict=True))
_RESULT = SignedResult(digest_of(b"result"), digest_of(b"plan"), "2025-01-17T00:00:00+00:00", ())


def outcomes(*cases, clusters=None):
    """A case has a letter for each run: Passed, Failed, Infrastructure, Violation, ? or Unsupported."""
    endings = {"I": ("fault",), "U": ()}
    return [
        RunOutcome(
            f"case-{number}",
            str(clusters[number] if clusters else number),
            STATES[letter],
            endings.get(letter, ("completed",)),
            1.0,
        )
        for number, letters in enumerate(cases)
        for letter in letters
    ]


def report_data_of(arms, text=""):
    """`arms` maps each name to its cases' letters. `text` goes wherever a stranger's words could."""
    size = len(next(iter(arms.values())))
    cases = [
        ReportedCase(f"{text}case-{n:04}", digest_of(b"%d" % n), "core", (text or "tag",))
        for n in range(size)
    ]
    made = [Arm(text + name, name, digest_of(name.encode()), {}, models=(text,)) for name in arms]

    def detail():
        criteria, logs = (
            (CriterionResult(name=text, status="missed", detail=text),),
            (Log(name="log", text=text, size=1),),
        )
        return RunDetail("", "", "", 1, 1, State.FAILURE, criteria=criteria, logs=logs)

    runs = (
        ReportedRun(
            case,
            arm,
            number,
            RunOutcome(case.case_id, case.case_id, STATES[letter], ("completed",), 1.0),
            _RESULT.digest,
            text,
            detail=detail,
        )
        for arm in made
        for case, letters in zip(cases, arms[arm.name], strict=True)
        for number, letter in enumerate(letters, 1)
    )
    return ReportData((_RESULT,), tuple(made), tuple(cases), tuple(runs))
