"""Writes a task with no model: a report of what the project does now and what it should do.

It is made from the values that the tests passed to the project and got back, and has none of their code.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ambit_replay.authoring.fairness.needs import Need, inline_code
from ambit_replay.authoring.tasks.evidence import Evidence, Failure, Step, Symptom
from ambit_replay.authoring.tasks.pytest_plugin.values import cut

MAX_SYMPTOMS, MAX_EXAMPLES = 24, 3
_MAX_STEPS, _MAX_LISTED, _MAX_MESSAGE_LINES, _MAX_VALUE = 30, 25, 8, 120
_CLOSING = (
    "Make the general change that this calls for, since the examples show only some inputs. "
    "Keep all other behaviour as it is. Tests that you cannot see will judge the result."
)


def task_from_failures(evidence: Evidence) -> str:
    """Write the whole task."""
    opening = f"The project in `{evidence.place}` does not behave as it should in the following ways."
    return finished(f"{opening}\n\n{symptoms_text(evidence.symptoms)}", evidence.needs)


def has_substance(evidence: Evidence) -> bool:
    """Whether a task would have more than headings."""
    return bool(evidence.needs or described(evidence.symptoms))


def undescribed(symptoms: Sequence[Symptom]) -> list[str]:
    """Return the new or rewritten test functions of which a task shows nothing, if it shows another."""
    shown = described(symptoms)
    return new_tests_beyond(shown, symptoms) if shown else []


def described(symptoms: Sequence[Symptom]) -> list[Symptom]:
    """Return the symptoms of which a task shows more than a heading."""
    return [each for each in symptoms[:MAX_SYMPTOMS] if any(_paragraphs(each))]


def new_tests_beyond(some: Sequence[Symptom], symptoms: Sequence[Symptom]) -> list[str]:
    """Return the new or rewritten test functions that are not among `some`."""
    # A test that several classes inherit is the same test in each.
    known = {each.usage.own_code for each in some}
    return [each.function for each in symptoms if each.usage.is_new and each.usage.own_code not in known]


def finished(report: str, needs: Sequence[Need]) -> str:
    """Add the names that the tests need, and the terms on which the work is judged, to a report."""
    return "\n\n".join(filter(None, [report.strip(), interface_text(needs), _CLOSING])) + "\n"


def interface_text(needs: Sequence[Need]) -> str:
    """Tell the candidate the names and texts that it could not guess."""
    lists = {
        "The project must offer these, under these very names:": [each for each in needs if each.is_name],
        "These inputs, outputs or messages must be spelled as here (some may be regular expressions):": [
            each for each in needs if not each.is_name
        ],
    }
    sections = [
        "\n".join([heading, "", *dict.fromkeys(f"- {each.description}" for each in listed)])
        for heading, listed in lists.items()
        if listed
    ]
    return "\n\n".join(["## Required names and texts", *sections]) if sections else ""


def symptoms_text(symptoms: Sequence[Symptom]) -> str:
    """Describe each symptom under a heading of its own."""
    sections = [
        "\n\n".join([f"## {number}. {_title(symptom.function)}", *_paragraphs(symptom)])
        for number, symptom in enumerate(symptoms[:MAX_SYMPTOMS], 1)
    ]
    if others := list(dict.fromkeys(_title(each.function) for each in symptoms[MAX_SYMPTOMS:])):
        sections.append("## Also affected\n\n" + "\n".join(f"- {each}" for each in others[:_MAX_LISTED]))
    return "\n\n".join(sections)


def _title(function: str) -> str:
    names = function.split("::")[1:] or [function]
    spaced = (
        name if " " in name else re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name.rpartition(".")[2])
        for name in names
    )
    words = [re.sub(r"(?i)\b(tests?( case)?|(issue|gh|pr|bug) ?\d+)\b", "", each).split() for each in spaced]
    file = re.sub(r"(?i)_?tests?_?", "", PurePosixPath(function.partition("::")[0]).stem)
    title = ": ".join(" ".join(each) for each in words if each) or file or "Wrong behaviour"
    return title[0].upper() + title[1:]


def _paragraphs(symptom: Symptom) -> Iterator[str]:
    shown: dict[str, Failure] = {}
    for failure in symptom.failures:
        if failure.after or not shown:
            shown.setdefault(_example(failure), failure)
    yield from filter(None, shown)
    if rows := symptom.usage.examples[:_MAX_LISTED]:
        listed_rows = ("- " + ", ".join(inline_code(cut(each)) for each in row[:_MAX_STEPS]) for row in rows)
        yield "\n".join(
            ["Each of these has calls or inputs, and what should come of them:", "", *listed_rows]
        )
        return
    others = [each.test.partition("[")[2][:-1] for each in symptom.failures if each not in shown.values()]
    if not any(failure.after for failure in shown.values()):
        others = [each.test.partition("[")[2][:-1] for each in symptom.failures]
        others += sorted(symptom.usage.strings)
    if values := [each for each in dict.fromkeys(others) if each.strip() and len(each) <= _MAX_VALUE]:
        listed = (each if each.isprintable() else repr(each)[1:-1] for each in values[:_MAX_LISTED])
        yield f"Values and variants that are involved: {', '.join(map(inline_code, listed))}."


def _example(failure: Failure) -> str:
    calls = "\n".join(_steps(failure.before, [each for each in failure.after if not each.is_check]))
    # These lines of pytest's follow the test's own expressions, and the steps say the same.
    said = re.sub(r"(?m)^\s*\+ +(where|and)\b.*", "", failure.message) if failure.after else failure.message
    if _is_shown(said, calls):
        return _fenced(calls, "python")
    steps = "\n".join(_steps(failure.before, failure.after))
    parts = [_fenced(steps, "python")] if steps else []
    if message := _message(said, failure.test.rpartition("::")[2]):
        parts.append(f"At present this goes wrong as follows:\n\n{_fenced(message, 'text')}")
    return "\n\n".join(parts)


def _is_shown(message: str, steps: str) -> bool:
    """Whether the steps already show the exception, or the two unequal values, that a message is about."""
    if unequal := re.match(r"(?:AssertionError: )?(?:assert (.+) == |(.+) != )(.+)", message):
        remarks = "\n".join(re.findall(r"(?m)^# .*", steps))
        return "but does" in steps and all(each in remarks for each in unequal.groups() if each)
    return "but does" in steps and not re.match("assert|AssertionError", message)


def _steps(before: Sequence[Step], after: Sequence[Step]) -> Iterator[str]:
    """Yield the calls as they go with the fix, each with what differs from the base or was never reached."""
    earlier: dict[str, list[Step]] = {}
    for step in before:
        earlier.setdefault(step.key, []).append(step)
    written = []
    for step in after:
        now = earlier[step.key].pop(0).facts if earlier.get(step.key) else None
        remarks = list(_remarks(step, now))
        if step.is_check:
            remarks = [f"should {_one_line(step.facts.get('', ''))}, and this is where it goes wrong"]
        differs = now is None or any(now.get(topic) != fact for topic, fact in step.facts.items())
        written.append((step, remarks, differs))
    if len(written) > _MAX_STEPS:
        # Calls that already do the right thing, and that define nothing, can be spared.
        written = [each for each in written if each[2] or re.match(r"class |\w+ = ", each[0].code)]
    seen = set()
    for step, remarks, _ in [
        *written[:_MAX_STEPS],
        *(each for each in written[_MAX_STEPS:] if each[0].is_check),
    ]:
        if not remarks or (step.key, *remarks) not in seen:
            yield from (step.code, *(f"# {each}" for each in remarks))
        seen.add((step.key, *remarks))


def _remarks(step: Step, now: dict[str, str] | None) -> Iterator[str]:
    for topic, fact in step.facts.items():
        wanted, present = _one_line(f"{topic} {fact}"), (now or {}).get(topic)
        if topic.startswith("call") and fact == "with ()" and (now is None or present == fact):
            continue
        if now is not None and present == fact:
            if fact != "return None":
                yield f"must still {wanted}"
        elif present is not None:
            yield f"should {wanted}"
            yield f"  but does {_one_line(f'{topic} {present}')}"
        elif fact != "return None":
            yield f"should {wanted}"
    if now and "warn" in now and "warn" not in step.facts:
        yield f"should not warn, but does {_one_line(now['warn'])}"
    if now and "" not in step.facts and now.get("", "").startswith("raise"):
        yield f"should work, but does {_one_line(now[''])}"


def _one_line(text: str) -> str:
    return text.strip().replace("\n", "\\n")


def _message(message: str, name: str) -> str:
    """Keep the values in a failure's message, and drop what belongs to the test or to its runner."""
    text = cut(re.sub(r"(#x1B|\x1b)\[[\d;]*m", "", message))
    text = re.sub(r"(?m)^(AssertionError: )?assert ", "This is not true: ", text)
    text = re.sub(r"^Failed: DID NOT RAISE (?:<class ')?([\w.]+)(?:'>)?", r"No \1 is raised.", text)
    text = re.sub(r"^Failed: DID NOT WARN\.", "No warning is given.", text)
    noise = re.compile(
        r"Use -v|use '-vv'|^\s*\?|panicked at|RUST_BACKTRACE|^\s+at |^collection failure"
        r"|^failures:|^test .* FAILED|^---- "
    )
    lines = [
        line.rstrip()
        for line in text.splitlines()
        if line.strip() not in ("", name) and not noise.search(line)
    ]
    return "\n".join(lines[:_MAX_MESSAGE_LINES])


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
