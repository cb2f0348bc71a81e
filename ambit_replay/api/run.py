"""Runs candidates on cases and judges them: the `run` command."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.cases.bundle import open_bundle
from ambit_replay.cases.candidate_folder import CandidateFiles, pack_candidates
from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.folder import CaseFolder, find_case_folders
from ambit_replay.cases.secrets.check import refuse_secrets
from ambit_replay.cases.secrets.oracle_copies import find_oracle_copies
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import find_cases, require_result_folder
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.budget import Budget, BudgetOverrides
from ambit_replay.formats.candidate import MODEL_VARIABLE, split_model
from ambit_replay.formats.plan import Plan
from ambit_replay.options import Options
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.results.summary import RunReport, summarise_result
from ambit_replay.runs.attempt_log import AttemptLog, earlier_plans, open_attempt_log
from ambit_replay.runs.executor import Executor, LocalExecutor
from ambit_replay.runs.extension import (
    Asked,
    added_runs,
    extend_plan,
    finished_candidates,
    open_to_extend,
    whole_plan,
)
from ambit_replay.runs.model_access import open_plan_gateway, preflight, say_if_halted
from ambit_replay.runs.plan import Labels, PlanRequest, Selection, begin_plan, claimed_folder
from ambit_replay.runs.ray.executor import ClusterExecutor, trusted_runners
from ambit_replay.runs.ray.nodes import Node, open_nodes
from ambit_replay.runs.scheduler import Scheduler
from ambit_replay.runs.verdicts import PlanJudge, close_plan
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.oci.layout import is_layout
from ambit_replay.trust.keys import read_exported_keys

_log = logging.getLogger(__name__)
if TYPE_CHECKING:
    from ambit_replay.runs.witness_client import WitnessClient


def run(
    cases: Paths,
    candidates: Paths,
    output: PathLike,
    *,
    models: str | Sequence[str] = (),
    repeat: int | None = None,
    retries: int | None = None,
    budget: Mapping[str, float | str] | None = None,
    judges: Paths = (),
    names: Sequence[str] = (),
    tags: Sequence[str] = (),
    case_class: str | None = None,
    ray: str | None = None,
    witness: str | None = None,
    extend: bool = False,
    options: Options | None = None,
) -> RunReport:
    """Run each candidate on each case, judge the runs if you have the keys, and sign the result.

    Args:
        cases: Bundles or case folders.
        candidates: Candidate folders.
        output: A folder for the result. Repeating the call resumes it.
        models: Models, each as `API/NAME`. Every candidate runs with each, and finds it in `AMBIT_MODEL`.
        repeat: How many times to run each candidate on each case. By default, once.
        retries: How many times to retry a run after an infrastructure failure. By default, once.
        budget: Limits that override the cases' own, such as `{"seconds": 120}`.
        judges: Exported keys. If any are given, only their owners may judge.
        names: Run only the cases whose names match one of these wildcard patterns.
        tags: Run only the cases with a tag that matches one of these.
        case_class: Run only "core" cases, or only "synthetic_supplement" ones.
        ray: The address of a Ray cluster to run on, or "auto".
        witness: The URL of a witness. The candidates' model calls then go to its providers, at its cost.
        extend: Add these cases, candidates and repeats to the result in `output`, and run only what is new.
            All that it has stays, whether or not it is named again, and so do its retries, budget and judges.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    sources, folders, output = path_list(cases), path_list(candidates), Path(output)
    if extend:
        require_result_folder(output)
    if not folders and not extend:
        raise InputError("No candidate is named.", "Give its folder with --candidate.")
    if not folders and models:
        raise InputError(
            "--model needs --candidate, even with --extend.",
            "Name the folder of each candidate that is to use the model. No run is made twice.",
        )
    with CommandContext(options) as context:
        overrides, models = _budget_overrides(budget or {}), _distinct_models(models)
        named_judges = [read_exported_keys(path).signing.fingerprint for path in path_list(judges)]
        with claimed_folder(output) as folder, contextlib.ExitStack() as resources:
            client = resources.enter_context(_open_witness(witness, context)) if witness is not None else None
            files = try_each(folders, CandidateFiles.read)
            _refuse_folders_inside(files, [*sources, output, context.home.path])
            sealed = _cases_to_run(sources, Selection(names, tags, case_class), files, context)
            packed = _with_planned_salts(_packed(folders, models, sealed, context), folder, context)
            asked = Asked(
                sealed, packed, repeat, retries, overrides, named_judges, client.signer if client else None
            )
            plan_request, stored = (
                _extension(asked, folder, context) if extend else (asked.as_new_plan(), None)
            )

            _check_plan(plan_request, stored, client, context, on_cluster=ray is not None)
            nodes = resources.enter_context(open_nodes(ray, plan_request, context.runtime)) if ray else ()
            if nodes:
                runners = trusted_runners(nodes, context.keyring.policy())
                plan_request = dataclasses.replace(plan_request, runners=runners)

            records = stored or _begin(plan_request, folder, context)
            # The log comes first, since it refuses an old copy of the folder.
            log = resources.enter_context(open_attempt_log(context.home, records))
            if stored:
                _extend(plan_request, records, context)
            elif records.amendments():
                corrected = find_cases(records, (), context.keyring.verifier(), context.home)
                plan_request = dataclasses.replace(plan_request, cases={**plan_request.cases, **corrected})
            return _carry_out(plan_request, records, log, nodes, client, context)


def _extension(asked: Asked, folder: ResultFolder, context: CommandContext) -> tuple[PlanRequest, Records]:
    """Return the whole plan that a result will have, and its records as they are."""
    verifier = context.keyring.verifier()
    records = open_to_extend(asked, folder, context.keyring.identity(), verifier)
    return whole_plan(asked, records, find_cases(records, (), verifier, context.home)), records


def _check_plan(
    plan_request: PlanRequest,
    stored: Records | None,
    client: "WitnessClient | None",
    context: CommandContext,
    *,
    on_cluster: bool,
) -> None:
    """Find what would stop or spoil a plan, before it is signed."""
    cases = list(plan_request.cases.values())
    _platform_of(cases)
    _refuse_oracle_copies(plan_request.candidates, cases, context)
    if client:
        client.require_apis(plan_request.candidates)
    finished = finished_candidates(plan_request, stored) if stored else ()
    # A cluster's workers call models with their own keys, not with this machine's.
    preflight(plan_request, context.runtime, taped=on_cluster, finished=finished)


def _begin(plan_request: PlanRequest, folder: ResultFolder, context: CommandContext) -> Records:
    if not ResultFolder.is_at(folder.path):
        plan_request = _with_earlier_plans(plan_request, context)
    return begin_plan(plan_request, folder, context.keyring.identity(), context.keyring.verifier())


def _extend(whole: PlanRequest, records: Records, context: CommandContext) -> None:
    """Sign the extension, unless an earlier command did and this one only resumes it."""
    if count := added_runs(whole, records):
        whole = _with_earlier_plans(whole, context, besides=records.plans[0].digest)
        extend_plan(whole, records, context.keyring.identity())
        context.say(f"Extending {records.folder.path}. New runs: {count}.")
    else:
        context.say(
            f"The plan in {records.folder.path} has all of this already. Only unfinished runs are made."
        )


def _carry_out(
    plan_request: PlanRequest,
    records: Records,
    log: AttemptLog,
    nodes: Sequence[Node],
    client: "WitnessClient | None",
    context: CommandContext,
) -> RunReport:
    """Run and judge all that a plan still owes, and sign the result."""
    cases, identity, runtime = plan_request.cases, context.keyring.identity(), context.runtime
    _log.info(
        "The plan is in %s (cases: %d, candidates: %d)",
        records.folder.path,
        len(cases),
        len(plan_request.candidates),
    )
    if client:
        client.register(records)
    with open_plan_gateway(records, cases, context.keyring, runtime) as gateway:
        executor: Executor = (
            ClusterExecutor(nodes, records, cases, identity, context.keyring.policy().roots, runtime)
            if nodes
            else LocalExecutor(identity, runtime, gateway, records.folder.blobs)
        )
        plan_judge = PlanJudge(records, cases, identity, runtime, gateway)
        Scheduler(plan_request, records, executor, plan_judge, runtime, log=log, witness=client).drive()
        say_if_halted(gateway, records, runtime)
    if client:
        client.close_plan(records)
    close_plan(records, identity)
    _say_if_model_ignored(records, runtime)
    return summarise_result(records, plan_judge.keys)


def _open_witness(url: str, context: CommandContext) -> contextlib.AbstractContextManager["WitnessClient"]:
    # It brings in the web client, which a plan without a witness must not pay for.
    from ambit_replay.runs.witness_client import open_witness

    return open_witness(url, context.keyring.identity(), context.keyring.policy().roots, context.runtime)


def _with_planned_salts(
    candidates: list[Candidate], folder: ResultFolder, context: CommandContext
) -> list[Candidate]:
    """Let a plan be resumed that names a control by its plain digest, as those of format 1 do."""
    if not ResultFolder.is_at(folder.path):
        return candidates
    plan = folder.read("plan", Plan, context.keyring.policy().roots).predicate
    planned = {each.digest for each in plan.candidates}
    return [
        plain if (plain := each.with_salt(None)).definition.content_digest() in planned else each
        for each in candidates
    ]


def _with_earlier_plans(plan_request: PlanRequest, context: CommandContext, besides: str = "") -> PlanRequest:
    """Have a new plan say what this home has already tried, so that starting again hides nothing."""
    tried = earlier_plans(
        context.home,
        {*plan_request.cases, *(case.case_id for case in plan_request.cases.values())},
        {candidate.definition.content_digest() for candidate in plan_request.candidates},
    )
    if earlier := [each for each in tried if each.plan != besides]:
        context.say("This home has run the same candidate on the same case before. The new plan says so.")
    return dataclasses.replace(plan_request, earlier=earlier)


def _budget_overrides(budget: Mapping[str, float | str]) -> BudgetOverrides:
    parsed = validate_settings(budget, Budget, "--budget").to_json()
    return {key: parsed[key] for key in sorted(budget)}


def _distinct_models(models: str | Sequence[str]) -> list[str]:
    distinct = [models] if isinstance(models, str) else list(dict.fromkeys(models))
    for model in distinct:
        try:
            split_model(model)
        except ValueError as error:
            raise InputError(
                f"--model {error}.", "Write it like openai/gpt-5, also for another server with OpenAI's API."
            ) from None
    return distinct


def _say_if_model_ignored(records: Records, runtime: Runtime) -> None:
    """Point out each candidate that called models, but never the one that it was given."""
    requested: dict[str, set[str]] = {}
    for slot in (each for each in records.attempts if records.candidate(each).model):
        if use := records.attempts[slot][-1].predicate.model_use:
            requested.setdefault(slot.candidate, set()).update(use.requested_models)
    for candidate in records.plan.predicate.candidates:
        names = requested.get(candidate.digest)
        if candidate.model and names and (name := split_model(candidate.model)[1]) not in names:
            runtime.say(
                f"{candidate.name} asked for {', '.join(sorted(names))}, and never for {name}. "
                f"Have it call the model that follows the first / in {MODEL_VARIABLE}."
            )


def _refuse_folders_inside(candidates: Sequence[CandidateFiles], others: Sequence[Path]) -> None:
    for candidate in candidates:
        for other in filter(candidate.holds, others):
            raise InputError(
                f"{other} is inside the candidate {candidate.folder}, which would show it to the candidate.",
                "Give the candidate a folder of its own, or add that path to its .gitignore.",
            )


def _refuse_oracle_copies(
    candidates: Sequence[Candidate], cases: Sequence[SealedCase], context: CommandContext
) -> None:
    identity = context.keyring.existing_identity()
    keys = {case.case_id: key for case in cases if (key := find_case_key(case, identity))}
    if copies := find_oracle_copies(candidates, cases, keys):
        raise InputError(
            "\n".join(copies.values()),
            "It could read them, and they would reach every kit and published copy. Remove them or add them "
            "to its .gitignore. If they give nothing away, list them in `allow_secrets` in candidate.toml.",
        )


def _cases_to_run(
    sources: Sequence[Path],
    selection: Selection,
    candidates: Sequence[CandidateFiles],
    context: CommandContext,
) -> list[SealedCase]:
    """Verify the chosen cases or seal them, once they and the candidates are found to hold no secret."""
    bundles = [path for path in sources if is_layout(path)]
    folders = find_case_folders([path for path in sources if path not in bundles])
    verifier, store = context.keyring.verifier(), context.case_store()
    cases: list[SealedCase] = []
    for path in bundles:
        _log.info("Verifying the bundle %s", path)
        bundle = open_bundle(path, verifier)
        store.follow(bundle, path)
        cases += bundle.cases
    if not cases and not folders:
        raise InputError("There is no case to run.", "Name a bundle or a case folder.")
    selection.check([*map(_labels_of_sealed, cases), *map(_labels_of_folder, folders)])
    cases, folders = selection.among(cases, _labels_of_sealed), selection.among(folders, _labels_of_folder)
    refuse_secrets(folders, candidates, context.runtime)
    try_each(cases, SealedCase.require_task, lambda case: case.name)
    for case in cases:
        store.add(case)
    cases = list(map(store.up_to_date, cases))
    if folders:
        # It brings in all that checks a case, which a run from a bundle must not pay for.
        from ambit_replay.api.seal import seal_folders

        cases += seal_folders(folders, context, check=True)
    return list({case.case_id: case for case in cases}.values())


def _labels_of_sealed(case: SealedCase) -> Labels:
    return Labels(case.name, case.task.contents.tags if case.task else (), case.seal.predicate.case_class)


def _labels_of_folder(folder: CaseFolder) -> Labels:
    return Labels(folder.file.name, folder.file.tags, folder.file.case_class)


def _packed(
    folders: Sequence[Path], models: Sequence[str], cases: Sequence[SealedCase], context: CommandContext
) -> list[Candidate]:
    blobs, platform = Blobs(context.home.new_folder()), _platform_of(cases)
    _log.info("Packing the candidates in %s", ", ".join(map(str, folders)))
    return pack_candidates(folders, models, blobs, context.runtime, platform)


def _platform_of(cases: Sequence[SealedCase]) -> str:
    platforms = sorted({case.seal.predicate.platform for case in cases})
    if len(platforms) > 1:
        raise InputError(
            f"The cases are for {' and '.join(platforms)}.", "Run each platform in a plan of its own."
        )
    return platforms[0]
