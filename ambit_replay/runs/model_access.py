"""Opens the model gateway, and makes sure that nothing is spent without --live."""

from collections.abc import Collection, Mapping
from pathlib import Path

from ambit_replay.cases.verify import SealedCase
from ambit_replay.distribution.open import case_keys
from ambit_replay.errors import InputError
from ambit_replay.formats.candidate import split_model
from ambit_replay.formats.states import State
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.server import Gateway
from ambit_replay.options import Options
from ambit_replay.oracles.kinds.model_judge import judge_tape
from ambit_replay.results.findings import read_findings
from ambit_replay.results.records import Records
from ambit_replay.runs.candidate_job import require_fit, sandbox_for
from ambit_replay.runs.candidate_runner import require_live
from ambit_replay.runs.mirror_access import require_cutoff_holds
from ambit_replay.runs.plan import PlanRequest
from ambit_replay.runtime import Runtime
from ambit_replay.store.config_files import read_settings
from ambit_replay.trust.keyring import Keyring


def open_gateway(runtime: Runtime, spent: float = 0, spending_file: Path | None = None) -> Gateway:
    """Make a gateway from the operator's options. `spent` and `spending_file` are as for `CostLimit`."""
    options = runtime.options
    if options.live and options.offline:
        raise InputError("--live needs the network, which --offline forbids.", "Leave out one of them.")
    prices = read_settings(options.prices, Prices) if options.prices else None
    cost_limit = CostLimit(options.max_cost, spent, spending_file)
    return Gateway(prices=prices, cost_limit=cost_limit, allowed_fields=options.allowed_fields)


def open_plan_gateway(
    records: Records, cases: Mapping[str, SealedCase], keyring: Keyring, runtime: Runtime
) -> Gateway:
    """Make the gateway for a plan's runs and verdicts, counting what earlier commands spent on them."""
    if not (runtime.options.live or records.plan.predicate.witness):
        return open_gateway(runtime)
    spent = plan_cost(records, cases, keyring, runtime.options)
    return open_gateway(runtime, spent, records.folder.path / ".spent")


def open_judging_gateway(
    records: Records, cases: Mapping[str, SealedCase], keyring: Keyring, runtime: Runtime
) -> Gateway:
    """Make the gateway for judging a result, whose limit on cost covers the model judges alone."""
    spent = _judging_cost(records, cases, keyring, runtime.options)
    return open_gateway(runtime, spent, records.folder.path / ".spent-judging")


def plan_cost(records: Records, cases: Mapping[str, SealedCase], keyring: Keyring, options: Options) -> float:
    """Add up what a plan's signed runs and verdicts have counted against a limit on cost."""
    return records.cost() + _judging_cost(records, cases, keyring, options)


def _judging_cost(
    records: Records, cases: Mapping[str, SealedCase], keyring: Keyring, options: Options
) -> float:
    """What model judges have counted against a limit on cost, in the findings that the user can open."""
    if options.max_cost is None or not records.verdicts:
        return 0
    keys = case_keys(records, cases, keyring)
    # By run and tape: a verdict that was rechecked from a tape carries that tape again.
    charged = {}
    for slot in records.attempts:
        if (key := keys.get(slot.case_id)) and slot.case_id not in records.withheld.findings:
            # The key does not open the findings of an oracle that has since been amended.
            amendment = records.cases[slot.case_id].amendment_digest
            for verdict in (
                each for each in records.verdicts_on(slot) if each.predicate.amendment == amendment
            ):
                if tape := judge_tape(read_findings(verdict.predicate.findings, key, records.folder.blobs)):
                    charged[slot, tape.recording.tape.blob] = tape.recording.use.charged or 0
    return sum(charged.values())


def say_if_halted(gateway: Gateway, records: Records, runtime: Runtime) -> None:
    """Tell the operator what stopped early and how to go on, unless no run was lost by it."""
    if gateway.halts and State.INFRASTRUCTURE in map(records.state, records.attempts):
        for caller, halt in gateway.halts.items():
            runtime.say(f"{caller} stopped early. {halt.message} {halt.remedy}")


def preflight(
    plan_request: PlanRequest, runtime: Runtime, *, taped: bool = False, finished: Collection[str] = ()
) -> None:
    """Find out, before a plan is signed, that it has a sandbox and that its model calls can be made.

    `finished` are the digests of the candidates that have nothing left to run.
    """
    callers = [
        each
        for each in plan_request.candidates
        if not taped and each.definition.content_digest() not in finished
    ]
    gateway, witnessed = open_gateway(runtime), plan_request.witness is not None
    budgets = {case.require_task().definition.budget for case in plan_request.cases.values()}
    for candidate in callers:
        if not witnessed:
            require_live(candidate, runtime)
        for budget in budgets:
            limits = budget.overridden(plan_request.budget).for_models
            gateway.check(candidate.definition.models, limits, witnessed=witnessed)
    for case in plan_request.cases.values():
        for candidate in plan_request.candidates:
            require_fit(case.require_task(), candidate)
        sandbox_for(case.require_task().definition, runtime)
        if callers:
            require_cutoff_holds(case.require_task(), runtime)
    chosen = () if witnessed else (candidate.definition.model for candidate in callers)
    with gateway:
        for model in sorted(set(filter(None, chosen))):
            gateway.check_model(*split_model(model))
