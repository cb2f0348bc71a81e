"""The `show` command: prints one run."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared
from ambit_replay.cli.signers import print_signers

if TYPE_CHECKING:
    from ambit_replay.formats.mirrors import MirrorTape
    from ambit_replay.formats.tape import ModelUse, TapeMatch
    from ambit_replay.reports.transcript.conversation import ModelCall, Transcript
    from ambit_replay.reports.transcript.diff import TreeDiff
    from ambit_replay.reports.transcript.run import RunDetail

app = typer.Typer()
_DIFF_TONES = {"+": "good", "-": "bad", "@": "faint"}
_CRITERION_TONES = {"met": "good", "undecided": "unsure"}
_MAX_MET = 20
_MAX_NOISE = 40
_MAX_PACKAGES = 20
_MAX_INSTALLED = 20
_ONE_SIDED = {
    "unexplained": "The tape has this text, which the replay never produced:",
    "extra": "The replay produced this text, which the tape lacks:",
}


@app.command()
def show(
    result: Annotated[
        Path,
        typer.Argument(metavar="RESULT_REPLAY_OR_KIT", help="The result, replay or kit that holds the run."),
    ],
    case: Annotated[
        str | None, typer.Option(metavar="NAME", help="The run's case, if there are several.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="NAME", help="The run's candidate, if there are several.")
    ] = None,
    repeat: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The run's repeat number, counted from 1, if there are several."
        ),
    ] = None,
    attempt: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The attempt to show, if the run was retried. [default: the last]"
        ),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Print long texts and lists in full.")] = False,
    bundles: shared.Bundles = None,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Print one run: its facts, criteria, model calls, changes and logs."""
    from ambit_replay.api import show as show_api

    with shared.command_options(trust=trust) as options:
        report = show_api.show(
            result,
            case=case,
            candidate=candidate,
            repeat=repeat,
            attempt=attempt,
            full=full or as_json,
            bundles=bundles or (),
            unknown_signer=unknown_signer,
            options=options,
        )
    if as_json:
        output.json_object(report)
        return
    if not all(party.trusted for party in report.signers):
        output.line("The result is intact, signer unknown:", "unsure")
        print_signers(report.signers)
    run = report.run
    _print_facts(run)
    _print_criteria(run, full)
    if run.tape_match:
        _print_match(run.tape_match, full)
    _print_transcript("Model calls, as taped" if run.tape_match else "Model calls", run.transcript)
    _print_changes("Changes in /workspace", run.workspace)
    _print_changes("Changes in /output", run.output)
    _print_changes("Changes elsewhere in the machine", run.machine, top="/", full=full)
    if run.running:
        _heading("Left running")
        _quote("\n".join(run.running))
    _print_downloads("Downloads", run.mirrors, full)
    _print_downloads("The oracle's downloads", run.oracle_mirrors, full)
    _print_transcript("The model judge", run.judge_transcript)
    for log in run.logs:
        _heading(log.name.capitalize())
        _quote(log.text)


def _heading(text: str) -> None:
    output.line()
    output.line(text, "strong")


def _line(text: str, tone: str | None = None) -> None:
    """Print text as one line, even if a name in it has line breaks."""
    output.line(text.replace("\n", "\\n"), tone)


def _quote(text: str, *, diff: bool = False) -> None:
    """Print a candidate's text behind a bar, so that it cannot be mistaken for our own output."""
    for line in text.rstrip("\n").split("\n"):
        output.line(f"    | {line}", _DIFF_TONES.get(line[:1]) if diff else None)


def _print_facts(run: "RunDetail") -> None:
    _line(f"{run.candidate} on {run.case}, repeat {run.repeat}: {run.state}", output.tone_of(run.state))
    rows = {"case id": run.case_id}
    if run.first_state:
        rows["first verdict"] = f"{run.first_state}, before the oracle was corrected"
    if facts := run.facts:
        status = "" if run.exit_code is None else f", exit status {run.exit_code}"
        limit = f" ({facts.limit})" if facts.limit else ""
        rows["attempt"] = f"{facts.attempt} of {run.attempts}"
        rows["ending"] = f"{facts.ending}{limit} after {facts.milliseconds / 1000:.1f} s{status}"
        rows["sandbox"] = f"{facts.sandbox.name} {facts.sandbox.version}"
        rows["unfiltered"] = ", ".join(facts.unfiltered or ())
        rows["model use"] = _describe_use(facts.model_use) if facts.model_use else ""
    rows["fault"], rows["verdict"] = run.fault or "", run.summary or ""
    rows["decision"] = "" if run.decision == "act" else run.decision or ""
    rows["set aside"] = ", ".join(run.set_aside)
    for name, value in rows.items():
        if value:
            _line(f"  {name:<10} {value}")
    for sentence in run.missing:
        output.line(sentence, "unsure")


def _describe_use(use: "ModelUse") -> str:
    parts = [output.count(use.calls, "call")]
    if use.refused:
        parts.append(f"{use.refused} refused")
    if use.requested_models:
        answering = ", ".join(use.answering_models) or "a model that gave no name"
        parts.append(f"asked of {', '.join(use.requested_models)}, answered by {answering}")
    known = use.input_tokens is not None
    parts.append(f"{use.input_tokens} tokens in and {use.output_tokens} out" if known else "tokens unknown")
    parts.append("cost unknown" if use.cost is None else f"cost {use.cost:.4g}")
    return "; ".join(parts)


def _print_criteria(run: "RunDetail", full: bool) -> None:
    if not run.criteria:
        return
    _heading("Criteria")
    unmet = [criterion for criterion in run.criteria if criterion.status != "met"]
    met = len(run.criteria) - len(unmet)
    lists_all = full or met <= _MAX_MET
    for criterion in run.criteria if lists_all else unmet:
        _line(f"  {criterion.status:<10} {criterion.name}", _CRITERION_TONES.get(criterion.status, "bad"))
        if criterion.detail:
            _quote(criterion.detail)
    if not lists_all:
        output.line(f"  {met} are met; --full lists them.", "faint")


def _print_match(match: "TapeMatch", full: bool) -> None:
    _heading(f"Match with the tape: {match.match}")
    output.line(
        f"  {output.count(match.served, 'call')} served, {match.inexact_calls} inexactly; "
        f"{match.unused_calls} unused; {match.untaped_calls} not on the tape"
    )
    if divergence := match.divergence:
        output.line(f"  It leaves the taped conversation at call {divergence.call}.", "bad")
        if divergence.diff:
            _quote(divergence.diff, diff=True)
    for kind, title in _ONE_SIDED.items():
        found = [each for each in match.differences if each.kind == kind]
        if found:
            output.line(f"  {title}", "bad" if kind == "unexplained" else None)
        for (call, place), lines in groupby(found, lambda each: (each.call, each.place)):
            _line(f"  call {call} at {place}")
            _quote("\n".join(each.recorded or each.replayed for each in lines))
    noise = [each for each in match.differences if each.kind not in _ONE_SIDED]
    if noise:
        output.line("  These differences are noise:")
    for each in noise if full else noise[:_MAX_NOISE]:
        _line(f"  call {each.call}, {each.kind} at {each.place or 'the top'}")
        sides = (("-", each.recorded), ("+", each.replayed))
        _quote("\n".join(sign + text for sign, text in sides if text), diff=True)
    if not full and len(noise) > _MAX_NOISE:
        output.line(f"  --full lists {len(noise) - _MAX_NOISE} more.", "faint")
    if match.differences_left_out:
        output.line(f"  {match.differences_left_out} more differences were not kept.", "faint")
    if match.attested_timeout:
        output.line("  The timeout is attested, not reproduced.", "unsure")


def _print_downloads(title: str, tape: "MirrorTape | None", full: bool) -> None:
    from ambit_replay.formats.mirrors import is_package

    if not tape or not (tape.files or tape.not_found or tape.refused or tape.untaped):
        return
    _heading(f"{title}: {output.count(len(tape.files), 'file')}, {tape.size / 2**20:.1f} MiB")
    packages = [("served", path) for path in sorted(tape.files) if full or is_package(path)]
    packages += [
        ("not found", path) for path in tape.not_found if full or is_package(path) or path.startswith("pypi/")
    ]
    for what, path in packages if full else packages[:_MAX_PACKAGES]:
        _line(f"  {what:<10} {path}")
    if not full and len(packages) > _MAX_PACKAGES:
        output.line(f"  --full lists {len(packages) - _MAX_PACKAGES} more.", "faint")
    for what, paths in (
        ("refused", tape.refused),
        ("not taped", tape.untaped),
        ("unfiltered", tape.unfiltered),
    ):
        for path in paths:
            _line(f"  {what:<10} {path}", "unsure")


def _print_transcript(title: str, transcript: "Transcript | None") -> None:
    from ambit_replay.reports.transcript.conversation import turn_parts

    if not transcript or not (transcript.calls or transcript.left_out):
        return
    _heading(title)
    for call in transcript.calls:
        _line(f"  {_describe_call(call)}", "faint")
        for turn in (*call.prompt, *call.answer):
            for label, text in turn_parts(turn):
                _line(f"    {label}", "strong")
                _quote(text)
        if call.error:
            output.line("    error", "bad")
            _quote(call.error)
    if transcript.left_out:
        output.line(f"  {transcript.left_out} more calls are past the limit on a transcript's size.", "faint")


def _describe_call(call: "ModelCall") -> str:
    model = call.answering_model or call.requested_model or call.target
    tokens = f", {call.usage.input} tokens in and {call.usage.output} out" if call.usage else ""
    return f"Call {call.number}, {model}: {call.outcome} in {call.milliseconds / 1000:.1f} s{tokens}"


def _print_changes(title: str, tree: "TreeDiff | None", *, top: str = "", full: bool = False) -> None:
    if not tree or not (tree.files or tree.caches or tree.installed):
        return
    _heading(title)
    for file in tree.files:
        _line(f"  {file.change:<10} {top}{file.path}" + (f" ({file.note})" if file.note else ""))
        if file.diff:
            _quote(file.diff, diff=True)
    if tree.installed:
        counted = f"  {output.count(len(tree.installed), 'file')} in folders that package managers fill"
        is_listed = full or len(tree.installed) <= _MAX_INSTALLED
        output.line(f"{counted}:" if is_listed else f"{counted}; --full lists them.", "faint")
        for path in tree.installed if is_listed else ():
            _line(f"    {top}{path}")
    if tree.caches:
        output.line(
            f"  Not shown: {output.count(tree.caches, 'change')} in caches like __pycache__.", "faint"
        )
    if tree.left_out:
        output.line(f"  Not shown: {tree.left_out} more, past the limit.", "faint")
