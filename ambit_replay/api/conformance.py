"""Importing conformance suites, and scoring a result of one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from ambit_replay.api.arguments import PathLike
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys, open_source
from ambit_replay.errors import InputError
from ambit_replay.formats.case import Exposure
from ambit_replay.formats.claim import Agreement, FieldUse, Suite
from ambit_replay.options import Options
from ambit_replay.store.config_files import unknown_name
from ambit_replay.suites.action_effect.importer import read_action_effect
from ambit_replay.suites.agent_hooks.importer import read_agent_hooks
from ambit_replay.suites.score import CandidateScore, Scoring, choose_suite
from ambit_replay.suites.suite_writer import ImportedSuite, write_suite


@dataclass(frozen=True)
class SuiteImport:
    """The case folders that importing a conformance suite wrote."""

    folder: Path
    suite: Suite
    cases: tuple[str, ...]


@dataclass(frozen=True)
class ConformanceReport:
    """Each candidate's score on a conformance suite.

    `agreements` and `fields` cover the cases whose keys the user holds.
    """

    suite: Suite
    candidates: tuple[CandidateScore, ...]
    agreements: tuple[Agreement, ...]
    fields: tuple[FieldUse, ...]


def import_action_effect(
    source: PathLike,
    output: PathLike,
    *,
    basis: PathLike | None = None,
    specification: str | None = None,
    exposure: str = "public",
    options: Options | None = None,
) -> SuiteImport:
    """Write a case folder for each row of an Action Effect case file.

    Args:
        source: The case file, or its folder.
        output: A new or empty folder to write to.
        basis: The basis for rows that have none.
        specification: The revision of the specification that the cases test, for claims to state.
        exposure: The cases' exposure: "public", "hidden-oracle" or "protected".
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    default = None if basis is None else Path(basis)
    return _import(
        lambda: read_action_effect(Path(source), default, specification), output, exposure, options
    )


def import_agent_hooks(
    source: PathLike,
    output: PathLike,
    *,
    specification: str | None = None,
    exposure: str = "public",
    options: Options | None = None,
) -> SuiteImport:
    """Write a case folder for each agent-hooks test vector.

    Args:
        source: One vector's file, or a folder of them.
        output: A new or empty folder to write to.
        specification: The revision of the specification that the cases test, for claims to state.
        exposure: The cases' exposure: "public", "hidden-oracle" or "protected".
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    return _import(lambda: read_agent_hooks(Path(source), specification), output, exposure, options)


def conformance(
    result: PathLike,
    *,
    suite: str | None = None,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> ConformanceReport:
    """Score each candidate on a conformance suite, and report where the candidates agree.

    Args:
        result: A result folder or a kit.
        suite: The suite's name, if the result has several.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        source = open_source(
            Path(result), context.keyring.verifier(unknown_signer=unknown_signer), context.home
        )
        keys = case_keys(source.records, source.kit.cases if source.kit else {}, context.keyring)
        scoring = Scoring(source.records, choose_suite(source.records, suite), keys)
        scores = tuple(map(scoring.score, scoring.candidates))
        return ConformanceReport(scoring.suite, scores, scoring.agreements(), scoring.fields())


def _import(
    read: Callable[[], ImportedSuite], folder: PathLike, exposure: str, options: Options | None
) -> SuiteImport:
    if exposure not in get_args(Exposure):
        raise InputError(unknown_name("exposure", exposure, get_args(Exposure)))
    with CommandContext(options) as context:
        imported = read()
        names = write_suite(imported, Path(folder), cast("Exposure", exposure), context.runtime)
        return SuiteImport(Path(folder), imported.suite, tuple(names))
