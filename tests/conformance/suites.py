"""Small suites of our own, the example candidates, and what their runs printed."""

import importlib.util
import json
import shutil

from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import open_source
from tests.support.programs import PROJECT

CANDIDATES = PROJECT / "examples" / "candidates"
PYTHON, JAVASCRIPT = CANDIDATES / "effect-consumer-python", CANDIDATES / "effect-consumer-js"
# Prints all that a candidate is given, and whatever is where an oracle would be.
HUNT = """
shopt -s globstar dotglob; echo "$@"; env; uname -n; cat /proc/self/mountinfo
for path in /{input,workspace,output,oracle,verdict,tmp}/**; do echo "$path"; cat "$path"; done; true
"""


def load_module(path):
    spec = importlib.util.spec_from_file_location(f"example_{path.stem}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


corpus = load_module(PROJECT / "examples" / "suites" / "effect-consumer" / "corpus.py")


def row(name, document, outcome, **more):
    """A row as the Bench writes one."""
    status, reason = outcome.split("/")
    expected = {"status": status, "reason": reason, "authority": "not_evaluated"}
    if status == "accepted_partial":
        expected |= {"effect_count": 1, "unresolved_count": 1}
    data = document if isinstance(document, bytes) else json.dumps(document).encode()
    return {"id": name, "op": "check", "document_b64": corpus.encoded(data), "expected": expected, **more}


ROWS = [
    row("good-refund", corpus.description(corpus.BASIS), "accepted_partial/declared_partial", track="valid"),
    row("repeated-name", b'{"a":1,"a":1}', "invalid_input/syntax", track="bytes"),
    row("cut-short", b"{", "invalid_input/syntax", track="bytes"),
]


def write_case_file(folder, rows=ROWS, **more):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "synthetic-basis.json").write_text(json.dumps(corpus.BASIS))
    file = {"version": corpus.V1, "cases": rows, **more}
    (folder / "cases.json").write_text(json.dumps(file, indent=1))
    return folder / "cases.json"


def vector(number, **changes):
    return {
        "id": f"AH-CTK-{number}",
        "title": "a title that gives the answer away",
        "spec_clause": "0",
        "scenario": {"input": {"content": "go", "role": "user"}, "model_script": []},
        "interceptor_scripts": [],
        "expect": {"interceptions": [], "run_outcome": "blocked"},
        **changes,
    }


def write_vectors(folder, *vectors):
    folder.mkdir(parents=True, exist_ok=True)
    for each in vectors:
        (folder / f"{each['id']}-telling-name.json").write_text(json.dumps(each))
    return folder


def altered_copy(candidate, target, edits):
    """`edits` maps a file's name to its old and new text."""
    shutil.copytree(candidate, target)
    renamed = f'name = "{candidate.name}"', f'name = "{target.name}"'
    for name, (old, new) in [("candidate.toml", renamed), *edits.items()]:
        text = (target / name).read_text()
        assert old in text
        (target / name).write_text(text.replace(old, new))
    return target


def scored(person, cases, candidates, result, *options):
    """Run, and give what `conformance --json` says."""
    flags = [word for each in candidates for word in ("--candidate", each)]
    # The suites' own ten seconds would make these tests depend on a quiet machine.
    person("run", cases, *flags, "-o", result, "--allow-failures", *(options or ("--budget", "seconds=300")))
    return person("conformance", result, "--json", code=None).json


def totals(report):
    """Each candidate's passed, failed and unsupported cases."""
    scores = {each["candidate"]: each["score"] for each in report["candidates"]}
    return {name: (each["passed"], each["failed"], each["unsupported"]) for name, each in scores.items()}


def printed(person, result, candidate):
    """A candidate's standard output, by case."""
    with CommandContext(person.options()) as context:
        records = open_source(result, context.keyring.verifier(), context.home).records
        return {
            records.cases[slot.case_id].name: records.folder.blobs.read(
                records.evidence(runs[-1]).products.stdout.kept.digest, "The output"
            )
            for slot, runs in records.attempts.items()
            if records.candidate(slot).name == candidate
        }
