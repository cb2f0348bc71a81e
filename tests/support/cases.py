"""Small case and candidate folders. They share one environment, so that it is fetched once."""

import json
import textwrap

CUTOFF = "2025-01-17T00:00:00Z"
PYTHON = '[environment]\npackages = ["python=3.12"]\n'
PYTEST = '[environment]\npackages = ["python=3.12", "pytest"]\n'
GREETING_ORACLE = '[oracle]\nkind = "command"\ncommand = ["bash", "/oracle/check.sh"]\n'
GREETS = "echo hello > greeting.txt"


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


def write_case(folder, *, top="", tables=GREETING_ORACLE, environment=PYTHON, files=None, reference=None):
    """By default, a protected case that `GREETS` passes. `top` adds keys; `tables` replaces the oracle."""
    heading = f'name = "{folder.name}"\nclass = "synthetic_supplement"\ncutoff = {CUTOFF}\n{top}\n'
    defaults = {
        "input/task.md": "Write hello to greeting.txt.\n",
        "base/README": "A workspace.\n",
        "oracle/check.sh": '[ "$(cat greeting.txt)" = hello ]  # the-oracles-own-words\n',
    }
    toml = heading + environment + textwrap.dedent(tables)
    write_files(folder, {"case.toml": toml, **defaults, **(files or {})})
    if reference is not None:
        write_candidate(folder / "controls" / "reference", reference)
    return folder


def write_candidate(folder, script, *, language="bash", extra="", files=None):
    """A candidate, named after its folder, that runs one script."""
    toml = f'name = "{folder.name}"\ncommand = {json.dumps([language, "/candidate/main"])}\n{extra}'
    return write_files(folder, {"candidate.toml": toml, "main": script, **(files or {})})


def candidate_flags(folder, scripts, **options):
    """The `--candidate` flags for several candidates, given by name and script."""
    folders = [write_candidate(folder / name, script, **options) for name, script in scripts.items()]
    return [word for each in folders for word in ("--candidate", each)]
