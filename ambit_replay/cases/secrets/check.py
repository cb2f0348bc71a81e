"""Refuses to pack a case or a candidate that holds a credential or a case's source."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from ambit_replay.cases.candidate_folder import CANDIDATE_FILE, CandidateFiles, control_entries
from ambit_replay.cases.folder import CASE_FILE, REFERENCE, CaseFolder
from ambit_replay.cases.lock import built_blobs
from ambit_replay.cases.path_lists import is_listed
from ambit_replay.cases.secrets.scan import Finding, Owner, SecretScan
from ambit_replay.environments.build_context import BuildContext, local_flake
from ambit_replay.errors import InputError
from ambit_replay.formats.environment import EnvironmentSpec
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.runtime import Runtime
from ambit_replay.store.config_files import decode_text, parse_toml, read_toml
from ambit_replay.store.trees.entries import Entry

# Services are simulated, so the tokens in their settings open nothing.
_CASE_SETTINGS = ("arguments", "environment", "processes", "variables")
_MAX_CASE_FILE_BYTES = 2**20


def refuse_secrets(
    cases: Sequence[CaseFolder], candidates: Sequence[CandidateFiles], runtime: Runtime
) -> None:
    """Raise `InputError`, naming every file and setting that looks secret and is not listed as meant."""
    if findings := find_secrets(cases, candidates, runtime):
        raise _refusal(findings)


def find_secrets(
    cases: Sequence[CaseFolder], candidates: Sequence[CandidateFiles], runtime: Runtime
) -> list[Finding]:
    """List what looks secret in some cases and candidates, and is not listed as meant."""
    scan = SecretScan(runtime)
    for case in cases:
        _add_case(case, scan)
    for candidate in candidates:
        _add_candidate(candidate, scan)
    return [*(each for candidate in candidates for each in _case_sources(candidate)), *scan.findings()]


def _refusal(findings: Sequence[Finding]) -> InputError:
    """Make the error that lists the findings, and the lines that would allow them."""
    heading = "These look secret, and would reach every kit and published copy:"
    remedy = [
        "Remove them, or have a candidate's .gitignore leave them out. "
        "If they are meant to be shared, list them at the top of the settings file:"
    ]
    by_file = sorted(findings, key=lambda each: each.owner.settings_file)
    for owner, own in groupby(by_file, lambda each: each.owner):
        names = list(dict.fromkeys([*owner.allowed, *(each.name for each in own)]))
        remedy.append(f"  {owner.settings_file}: allow_secrets = {json.dumps(names, ensure_ascii=False)}")
    return InputError("\n".join([heading, *(f"  {each}" for each in by_file)]), "\n".join(remedy))


def _add_case(case: CaseFolder, scan: SecretScan) -> None:
    """Add what an author put in a case. What `[base]` names is a project's own, and is not scanned."""
    owner, settings = Owner(case.path / CASE_FILE, case.file.allow_secrets), case.file.to_json()
    is_public = case.file.exposure == "public"
    keys = (*_CASE_SETTINGS, "oracle") if is_public else _CASE_SETTINGS
    scan.add_settings(owner, {key: settings[key] for key in keys if key in settings})
    canaries = [act.canary.encode() for act in case.oracle.rules.forbidden if act.canary]
    for part in ("base", "input"):
        unplanted = (each for each in case.entries(part) if not _holds_any(each, canaries))
        scan.add_files(owner, case.path / part, unplanted, with_history=True)
    # The hidden tests and the fix of a case that names its base come from the same project.
    drafted = [f"oracle/{OVERLAY_FOLDER}", f"controls/{REFERENCE}"] if case.file.base else []
    for part, entries in (("oracle", case.entries("oracle")), ("controls", control_entries(case.controls()))):
        own = (each for each in entries if not is_listed(f"{part}/{os.fsdecode(each.path)}", drafted))
        scan.add_files(owner, case.path / part, own, encrypted=not is_public)
    _add_build_context(owner, case.file.environment, built_blobs(case.path).root, scan)


def _holds_any(entry: Entry, canaries: Sequence[bytes]) -> bool:
    """Say whether a file holds a canary, which shows that the author planted it."""
    return bool(canaries) and any(canary in chunk for chunk in entry.chunks for canary in canaries)


def _add_candidate(candidate: CandidateFiles, scan: SecretScan) -> None:
    owner, settings = _owner_of(candidate), candidate.settings.to_json()
    scan.add_settings(owner, {key: value for key, value in settings.items() if key != "allow_secrets"})
    if not _is_a_projects_fix(candidate):
        scan.add_files(owner, candidate.folder, candidate.entries())
    _add_build_context(owner, candidate.settings.environment, candidate.built_folder, scan)


def _is_a_projects_fix(candidate: CandidateFiles) -> bool:
    folder = candidate.folder.resolve()
    return (
        candidate.is_control
        and folder.name == REFERENCE
        and "base" in read_toml(folder.parents[1] / CASE_FILE)
    )


def _owner_of(candidate: CandidateFiles) -> Owner:
    return Owner(candidate.folder / CANDIDATE_FILE, candidate.settings.allow_secrets or ())


def _add_build_context(owner: Owner, spec: EnvironmentSpec, built: Path, scan: SecretScan) -> None:
    """Add the files that a recipe could copy into the environment, which is packed too."""
    folder = owner.settings_file.parent
    flake = local_flake(spec.nix, folder) if spec.nix else None
    recipe = folder / spec.containerfile if spec.containerfile else flake and flake / "flake.nix"
    if recipe and recipe.is_file():
        scan.add_files(owner, recipe.parent, BuildContext(recipe, folder, built).entries())


def _case_sources(candidate: CandidateFiles) -> Iterator[Finding]:
    """Find the settings of any case, whatever the file is called: its oracle is in it or beside it."""
    owner = _owner_of(candidate)
    for entry in candidate.entries():
        name = os.fsdecode(entry.path)
        if _is_case_file(entry) and not is_listed(name, owner.allowed):
            yield Finding(owner, name, "the source of a case, which is inside the candidate with its oracle")


def _is_case_file(entry: Entry) -> bool:
    content = b"".join(entry.chunks) if entry.size <= _MAX_CASE_FILE_BYTES else b""
    if b"cutoff" not in content.replace(b"\0", b""):
        return False
    try:
        return parse_toml(decode_text(content), "").keys() >= {"class", "cutoff", "oracle"}
    except (UnicodeError, InputError):
        return False
