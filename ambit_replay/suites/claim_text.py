"""A claim as JSON, Markdown and a badge. A checker renders them again, so they are part of the format."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from ambit_replay.formats.claim import Claim, ClaimBody, Score
from ambit_replay.formats.document import iso

BADGE_FILE = "badge.svg"
_DISCLAIMER = (
    "This is no certification, no endorsement by a standards body or by the suite's authors, no statement of "
    "security, and no promise about a later version of the specification."
)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]+")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")
_CHARACTER_WIDTH = 7
_MAX_BADGE_NAME = 40


def render_claim(claim: Claim) -> dict[str, str]:
    """The text of each file, by name."""
    readable = {"signed_at": iso(claim.signed_at), **claim.body.to_json()}
    return {
        "claim.json": json.dumps(readable, indent=2, sort_keys=True) + "\n",
        "claim.md": "\n\n".join(_markdown(claim)) + "\n",
        BADGE_FILE: _badge(claim.body),
    }


def headline(body: ClaimBody) -> str:
    """Return a claim's one-line summary.

    The denominator is the whole suite, however little of it was run.
    """
    total = max(body.score.total, body.suite.size or 0)
    failed = [f"{body.score.failed}/{total} failed"] if body.score.failed else []
    return ", ".join(
        [f"{body.score.passed}/{total} passed", *failed, *["limited"] * body.limited, body.testing]
    )


def _text(value: object) -> str:
    """Escape a value for Markdown, so that what a candidate or a case says stays text."""
    return _MARKUP.sub(lambda found: f"\\{found[0]}", _UNPRINTABLE.sub(" ", str(value)))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _bullets(heading: str, sentences: Sequence[str]) -> list[str]:
    return [f"## {heading}", "\n".join(f"- {_text(each)}" for each in sentences)] if sentences else []


def _counts(score: Score) -> list[str]:
    return [
        f"{each} of {score.total}"
        for each in (score.passed, score.failed, score.unsupported, score.undecided)
    ]


def _markdown(claim: Claim) -> Iterator[str]:
    body = claim.body
    yield f"# Conformance claim: {_text(body.implementation.name)} on {_text(body.suite.name)}"
    yield f"![{headline(body)}]({BADGE_FILE})"
    scope = "Limited, and" if body.limited else "The whole suite,"
    yield f"**{body.score.describe()}.** {scope} {body.testing}."
    yield _DISCLAIMER
    yield from _bullets("Why it is limited", body.limitations)
    yield from _bullets("Disclosures", body.disclosures)
    yield "## What was tested, and by whom"
    yield _table(("Fact", "Value"), _facts(claim))
    yield "## Parts"
    parts = [(part, *_counts(score)) for part, score in sorted(body.parts.items())]
    yield _table(("Part", "Passed", "Failed", "Unsupported", "Undecided"), parts)
    yield from _bullets(
        "Fields with an independent expected value",
        [f"{each.name}: {each.expected} of {each.total} cases" for each in body.fields],
    )
    yield from _bullets(
        "Agreement, which is not correctness",
        [
            f"{' and '.join(each.candidates)} agree on {each.agreed} of {each.total} cases, and on "
            f"{each.agreed_without_match} of those {each.agreed} both are wrong."
            for each in body.agreements
        ],
    )
    yield from _bullets(
        "Replays",
        [
            f"{each.signer} ({'independent' if each.independent else 'not independent'}): {each.outcome}, "
            f"verdicts {each.verdicts}, {each.replayed} of {each.replayable} runs."
            + ("" if each.endorsed is None else f" It endorses {each.endorsed} of {each.replayable}.")
            + "".join(f" Not endorsed: {run}." for run in each.not_endorsed or ())
            for each in body.replays
        ],
    )
    yield "## Cases"
    cases = [(case.name, case.part, case.outcome, ", ".join(case.lacks)) for case in body.cases]
    yield _table(("Case", "Part", "Outcome", "Capabilities not declared"), cases)
    yield "## Check it"
    yield (
        "In this folder, `ambit-replay claim . --check --unknown-signer` checks the signature and works "
        "out every count again. `ambit-replay replay evidence.kit -o DIR --unknown-signer` reruns every "
        "case. Where cases are not public, there is no kit in the folder: ask the claimant for one."
    )


def _facts(claim: Claim) -> Iterator[tuple[str, object]]:
    body, subject, suite = claim.body, claim.body.implementation, claim.body.suite
    yield "Implementation", f"{subject.name} ({subject.digest})"
    yield from ((f"Its own word: {name}", value) for name, value in sorted(subject.about.items()))
    yield "Declared capabilities", ", ".join(subject.capabilities) or "none"
    postures = (f"{name} = {value}" for name, value in sorted(subject.postures.items()))
    yield "Declared postures", ", ".join(postures) or "none"
    yield "Specification", suite.specification or "not stated"
    if body.profiles or body.optional_profiles:
        yield "Profiles", ", ".join(body.profiles) or "none"
        yield "Optional profiles", ", ".join(body.optional_profiles) or "none"
    yield "Suite", f"{suite.name}, version {suite.version or 'not stated'}"
    yield "Digest of the suite's files", suite.digest or "not stated"
    yield "Digest of the case ids", body.cases_digest
    yield "Cases sealed by", ", ".join(body.authors)
    yield "Run and claimed by", f"{body.runner}, as a self-test"
    yield "Runs of each case", body.repeats
    yield "Result", body.result
    yield "Signed at, by the signer's word", iso(claim.signed_at)


def _badge(body: ClaimBody) -> str:
    label, message = _UNPRINTABLE.sub(" ", body.suite.name)[:_MAX_BADGE_NAME], headline(body)
    colour = "#b3261e" if body.score.failed else "#8a6100" if body.limited else "#1a7f37"
    left, right = (_CHARACTER_WIDTH * len(text) + 12 for text in (label, message))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img">\n'
        f"<title>{escape(label)}: {message}</title>\n"
        f'<rect width="{left}" height="20" fill="#444"/>\n'
        f'<rect x="{left}" width="{right}" height="20" fill="{colour}"/>\n'
        '<g fill="#fff" font-family="monospace" font-size="11" text-anchor="middle">\n'
        f'<text x="{left // 2}" y="14">{escape(label)}</text>\n'
        f'<text x="{left + right // 2}" y="14">{message}</text>\n'
        "</g>\n</svg>\n"
    )
