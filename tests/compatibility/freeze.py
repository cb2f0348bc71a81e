"""Freezes a release: a sample of each stored format, and the public surface. Never rewrite a frozen folder.

Usage: python -m tests.compatibility.freeze tests/compatibility/releases/VERSION

The private keys that sign the samples are thrown away.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.compatibility import feature_samples as samples
from tests.compatibility.surface import public_surface
from tests.models.callers import write_caller
from tests.support.cases import GREETING_ORACLE, GREETS, write_candidate, write_case
from tests.support.model_server import ModelServer, Say
from tests.support.people import Person

SERVICE = '[[services]]\nname = "notes"\nkind = "document"\nsettings = { text = "hello" }\n'
SUITE = 'tags = ["suite:greetings", "suite-size:1", "suite-version:1"]'


def freeze_cases(into, author, runner):
    write_case(into / "cases/public", top=f'exposure = "public"\n{SUITE}', reference=GREETS)
    write_case(into / "cases/hidden", top='exposure = "hidden-oracle"', files={"base/README": "Hidden.\n"})
    write_case(into / "cases/protected", tables=GREETING_ORACLE + SERVICE, files={"base/README": "Secret.\n"})
    author("case", "check", into / "cases/public")
    sealed = author("seal", into / "cases", "-o", into / "bundle", "--json").json
    author("seal", into / "cases/hidden", "-o", into / "contest")
    author("grant", into / "bundle", "--to", runner.key, "--case", "protected", "--case", "public")
    return {case["name"]: case["case_id"] for case in sealed["cases"]}


def freeze_results(into, author, runner, auditor):
    caller = write_caller(into / "candidates/caller")
    with ModelServer(lambda _: Say("hello")) as server:
        cases = ("--case", "protected", "--case", "public")
        runner(
            "run", into / "bundle", *cases, "-c", caller, "-o", into / "result", "--live", **server.variables
        )
    runner("publish", into / "result", into / "withheld")
    author("reveal", into / "bundle", "--case", "protected")
    runner("custody", into / "bundle")
    runner("export", into / "result", "--bundle", into / "bundle", "--thin", "-o", into / "result.kit")
    auditor("replay", into / "result", "--bundle", into / "bundle", "-o", into / "replay")
    runner("claim", into / "result", "--suite", "greetings", "-o", into / "claim")


def freeze_submission(into, scratch, author, runner):
    tools = '[environment]\npackages = ["tar"]\n'
    greeter = write_candidate(into / "candidates/greeter", GREETS, extra=tools)
    runner("run", into / "contest", "-c", greeter, "-o", scratch / "entry", code=5)
    runner("export", scratch / "entry", "--thin", "-o", scratch / "entry.kit")
    author("submission", scratch / "entry.kit", "--bundle", into / "contest", "-o", into / "board")


def freeze_second_day(into, scratch, author, auditor):
    """The kit and bundle of a result whose oracle was amended, which then gained a case and a repeat."""
    bundle, result = into / "corrected", scratch / "amended"
    strict = write_case(scratch / "second-day/strict", top='exposure = "public"', environment="")
    author("seal", strict, "-o", bundle)
    author(
        "run",
        bundle,
        "-c",
        write_candidate(scratch / "loud", "echo HELLO > greeting.txt"),
        "-o",
        result,
        code=1,
    )
    (strict / "oracle/check.sh").write_text("grep -qi hello greeting.txt\n")
    write_case(scratch / "second-day/added", top='exposure = "public"', environment="")
    author("seal", scratch / "second-day", "-o", bundle)
    author("judge", result, "--bundle", bundle, "--amend", "The task never asked for lower case.")
    author("run", bundle, "-o", result, "--extend", "--repeat", 2, code=1)
    author("grant", bundle, "--to", auditor.key)
    author("export", result, "--thin", "-o", into / "amended.kit")


def freeze_features(into, scratch, author, runner, auditor, notary):
    """Returns the ids of the cases in `more-cases`."""
    samples.freeze_machine(into, scratch, author)
    samples.freeze_mirrors(into, scratch, author)
    samples.freeze_scripted(into, scratch, author)
    samples.freeze_model_calls(into, scratch, author)
    samples.freeze_custody(into, scratch, author)
    samples.freeze_witnessed(into, scratch, author, runner, notary)
    samples.freeze_paged(into, scratch, author)
    samples.freeze_locks(into, scratch, author)
    samples.freeze_claim(into, scratch, author, auditor)
    samples.freeze_policy(into)
    sealed = author("seal", into / "more-cases", "-o", scratch / "more-cases", "--json").json
    return {case["name"]: case["case_id"] for case in sealed["cases"]}


def freeze(into, scratch):
    into.mkdir(parents=True)
    people = author, runner, auditor = [Person(scratch, name) for name in ("author", "runner", "auditor")]
    runner("key", "show")
    runner("key", "rotate")
    notary = Person(scratch, "notary")
    notary("trust", "add", runner.key, "--role", "runner")
    for person in people:
        person("trust", "add", auditor.key, "--role", "replayer")
        person("trust", "add", notary.key, "--role", "witness")
        for other in (author, runner):
            person("trust", "add", other.key)
    ids = freeze_cases(into, author, runner)
    freeze_results(into, author, runner, auditor)
    freeze_submission(into, scratch, author, runner)
    freeze_second_day(into, scratch, author, auditor)
    more_ids = freeze_features(into, scratch, author, runner, auditor, notary)
    for person in people:
        shutil.copy(person.key, into)
    shutil.copytree(auditor.home / "store", into / "home/store", ignore=shutil.ignore_patterns("trees"))
    shutil.copy(auditor.home / "trust.toml", into / "home")
    lists = {"case-ids.json": ids, "more-case-ids.json": more_ids, "surface.json": public_surface()}
    for name, value in lists.items():
        (into / name).write_text(json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        freeze(Path(sys.argv[1]).absolute(), Path(temporary))
