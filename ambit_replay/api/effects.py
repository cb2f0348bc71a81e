"""Imports effects corpora and scores gates: `import effects-corpus`, `effects gate` and `effects scores`."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from pydantic import TypeAdapter, ValidationError

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys, find_cases, open_source
from ambit_replay.errors import InputError
from ambit_replay.formats.case import Exposure
from ambit_replay.formats.document import Name
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.states import State
from ambit_replay.options import Options
from ambit_replay.results.findings import findings_on
from ambit_replay.results.records import Records
from ambit_replay.store.config_files import unknown_name
from ambit_replay.store.files import atomic_folder, require_vacant
from ambit_replay.suites.effects.case_writer import LANES
from ambit_replay.suites.effects.corpus import read_corpus, write_corpus_cases
from ambit_replay.suites.effects.gate_candidate import Strategy, install_gate
from ambit_replay.suites.effects.oracles.expectations import OBSERVATIONS, Observation, Track
from ambit_replay.suites.effects.scores import WeightedRate, score
from ambit_replay.trust.encryption import SecretKey

_TRACKS: Mapping[str, Track] = {"effects-corpus": "corpus", "effects-journal": "runtime"}
_SCORED_STATES = (State.SUCCESS, State.FAILURE, State.VIOLATION)


@dataclass(frozen=True)
class ImportedCorpus:
    """The cases that importing an effects corpus wrote."""

    cases: tuple[Path, ...]
    rows: int
    base_intents: int
    lane_instances: int


@dataclass(frozen=True)
class GateCandidate:
    """A candidate that was given the reference gate.

    `started` is false where the folder was a candidate already.
    """

    folder: Path
    started: bool


@dataclass(frozen=True)
class GateScores:
    """One candidate on one track. An `unscored` run has no settled verdict that you can read."""

    candidate: str
    digest: str
    track: Track
    runs: int
    passed: int
    unscored: int
    rates: Mapping[str, WeightedRate]


@dataclass(frozen=True)
class EffectScores:
    """The scores of every gate in some results."""

    scores: tuple[GateScores, ...]


def import_effects_corpus(
    source: PathLike,
    output: PathLike,
    *,
    name: str = "corpus",
    exposure: str = "protected",
    options: Options | None = None,
) -> ImportedCorpus:
    """Write two cases, one for each lane, from a corpus in Action Effect's format.

    Args:
        source: The corpus's JSON file.
        output: A new or empty folder to write to.
        name: The cases are called NAME-sdk and NAME-mcp.
        exposure: The cases' exposure: "public", "hidden-oracle" or "protected".
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    output = Path(output)
    _require_one_of("exposure", exposure, get_args(Exposure))
    try:
        TypeAdapter(Name).validate_python(f"{name}-sdk")
    except ValidationError:
        raise InputError(f"{name} cannot name a case.", "Use letters, digits and . _ + @ - only.") from None
    corpus = read_corpus(Path(source))
    require_vacant(output, "an empty folder")
    with atomic_folder(output) as staged:
        names = write_corpus_cases(corpus, staged, name, cast("Exposure", exposure))
    return ImportedCorpus(
        cases=tuple(output / each for each in names),
        rows=len(corpus.cases),
        base_intents=len({row.base_intent for row in corpus.cases}),
        lane_instances=sum(len(corpus.rows_of(lane)) for lane in LANES),
    )


def add_reference_gate(
    folder: PathLike, *, strategy: Strategy | None = None, options: Options | None = None
) -> GateCandidate:
    """Copy the reference gate into a candidate's folder.

    Args:
        folder: A new folder, or an existing candidate.
        strategy: How a new candidate maps calls. The default is "protocol".
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    if strategy is not None:
        _require_one_of("strategy", strategy, get_args(Strategy))
    return GateCandidate(Path(folder), install_gate(Path(folder), strategy))


def effect_scores(
    results: Paths, *, bundles: Paths = (), unknown_signer: bool = False, options: Options | None = None
) -> EffectScores:
    """Score each gate on the effects suites. You need the keys of their cases.

    Args:
        results: Result folders or kits.
        bundles: Where to find the cases, if they are not in your store.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    runs: dict[tuple[str, str, Track], list[tuple[State, list[Observation]]]] = collections.defaultdict(list)
    with CommandContext(options) as context:
        verifier, plans = context.keyring.verifier(unknown_signer=unknown_signer), set()
        for path in path_list(results):
            source = open_source(path, verifier, context.home)
            records = source.records
            if records.plans[0].digest in plans:
                raise InputError(f"{path} is of the same plan as an earlier result.", "Name each plan once.")
            plans.add(records.plans[0].digest)
            keys = case_keys(
                records,
                find_cases(records, path_list(bundles), verifier, context.home, source.kit),
                context.keyring,
            )
            for slot, _ in records.slots():
                if track := _TRACKS.get(records.cases[slot.case_id].seal.predicate.oracle_kind):
                    runs[records.candidate(slot).name, slot.candidate, track].append(
                        (records.counted_state(slot), _observations(slot, records, keys.get(slot.case_id)))
                    )
    if not runs:
        raise InputError(
            "Those results have no run on an effects case.", "Name a result of an effects suite."
        )
    return EffectScores(
        tuple(
            GateScores(
                *key,
                runs=len(own),
                passed=sum(state is State.SUCCESS for state, _ in own),
                unscored=sum(not rows for _, rows in own),
                rates=score([row for _, rows in own for row in rows]),
            )
            for key, own in sorted(runs.items())
        )
    )


def _observations(slot: Slot, records: Records, key: SecretKey | None) -> list[Observation]:
    """Return what a gate answered in one run, or nothing if the run is pending or was set aside."""
    if records.counted_state(slot) not in _SCORED_STATES:
        return []
    findings = findings_on(slot, records, key)
    rows = findings.data.get(OBSERVATIONS) if findings else None
    piece = f"The verdict on {records.describe(slot)}"
    return [Observation.from_json(row, piece) for row in rows] if isinstance(rows, list) else []


def _require_one_of(noun: str, given: str, known: tuple[str, ...]) -> None:
    if given not in known:
        raise InputError(f"There is an {unknown_name(noun, given, known)}")
