"""The operator's say over model calls: nothing is spent unless they ask for it."""

from collections.abc import Mapping

from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.verify import SealedCase
from ambit_replay.distribution.open import case_keys
from ambit_replay.errors import InputError
from ambit_replay.formats.states import State
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.server import Gateway
from ambit_replay.options import Options
from ambit_replay.oracles.kinds.model_judge import judge_tape
from ambit_replay.results.findings import read_findings
from ambit_replay.results.records import Records
from ambit_replay.runs.plan import PlanRequest
from ambit_replay.runtime import Runtime
from ambit_replay.trust.keyring import Keyring


def open_gateway(runtime: Runtime, spent: float = 0) -> Gateway:
    """`spent` is what the plan has cost already, if it is being resumed."""
    options = runtime.options
    if options.live and options.offline:
        raise InputError("--live needs the network, which --offline forbids.", "Leave out one of them.")
    prices = Prices.read(options.prices) if options.prices else None
    return Gateway(
        prices=prices, max_cost=options.max_cost, spent=spent, allowed_fields=options.allowed_fields
    )


def plan_cost(records: Records, cases: Mapping[str, SealedCase], keyring: Keyring, options: Options) -> float:
    return records.cost() + judging_cost(records, cases, keyring, options)


def judging_cost(
    records: Records, cases: Mapping[str, SealedCase], keyring: Keyring, options: Options
) -> float:
    """What model judges have counted against a limit on cost, in the findings that the user can open."""
    if options.max_cost is None or not records.verdicts:
        return 0
    keys = case_keys(records, cases, keyring)
    # By run and tape: a verdict that was rechecked from a tape carries that tape again.
    charged = {}
    for slot, attempts in records.attempts.items():
        if (key := keys.get(slot.case_id)) and slot.case_id not in records.withheld.findings:
            for verdict in records.verdicts.get(attempts[-1].digest, ()):
                if tape := judge_tape(read_findings(verdict.predicate.findings, key, records.folder.blobs)):
                    charged[slot, tape.recording.tape.blob] = tape.recording.use.charged or 0
    return sum(charged.values())


def say_if_halted(gateway: Gateway, records: Records, runtime: Runtime) -> None:
    """A plan that reached its maximum cost with its last call has lost nothing by it."""
    if (halt := gateway.halt) and State.INFRASTRUCTURE in map(records.state, records.attempts):
        runtime.say(f"The plan stopped early. {halt.message} {halt.remedy}")


def preflight(plan_request: PlanRequest, runtime: Runtime, *, taped: bool = False) -> None:
    """Find out, before a plan is signed, that it has a sandbox and that its model calls can be made."""
    gateway = open_gateway(runtime)
    budgets = {case.require_task().definition.budget for case in plan_request.cases}
    for candidate in () if taped else plan_request.candidates:
        require_live(candidate, runtime)
        for budget in budgets:
            gateway.check(candidate.definition.models, budget.overridden(plan_request.budget).for_models)
    for platform in {case.seal.predicate.platform for case in plan_request.cases}:
        runtime.sandbox(platform)


def require_live(candidate: Candidate, runtime: Runtime) -> None:
    definition = candidate.definition
    if definition.models and not runtime.options.live:
        prefix = definition.models[0].upper()
        raise InputError(
            f"The candidate {definition.name} calls a model, and nothing is spent without --live.",
            f"Set {prefix}_API_KEY, or {prefix}_BASE_URL for a server of your own, and add --live.",
        )
