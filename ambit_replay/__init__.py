"""Evaluation results that a stranger can check. The names here are the public API; all else may move."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ambit_replay.api.adjudicating import adjudicate
    from ambit_replay.api.candidates import new_candidate
    from ambit_replay.api.chain import export_in_toto
    from ambit_replay.api.checking import check_case
    from ambit_replay.api.claim_checking import check_claim
    from ambit_replay.api.claims import claim
    from ambit_replay.api.comparing import compare
    from ambit_replay.api.conformance import conformance, import_action_effect, import_agent_hooks
    from ambit_replay.api.custody import custody
    from ambit_replay.api.doctor import doctor
    from ambit_replay.api.drafting import case_from_git, case_from_pypi
    from ambit_replay.api.effects import add_reference_gate, effect_scores, import_effects_corpus
    from ambit_replay.api.exporting import export
    from ambit_replay.api.housekeeping import clean_store, list_store
    from ambit_replay.api.importing import import_harbor, import_predictions, import_swebench
    from ambit_replay.api.keys import export_key
    from ambit_replay.api.leaderboard import leaderboard
    from ambit_replay.api.notices import hold, retire, reveal
    from ambit_replay.api.publishing import publish
    from ambit_replay.api.pulling import pull
    from ambit_replay.api.replaying import replay
    from ambit_replay.api.reporting import report
    from ambit_replay.api.running import judge, run
    from ambit_replay.api.sealing import grant, seal
    from ambit_replay.api.showing import show
    from ambit_replay.api.submissions import judge_submission
    from ambit_replay.api.trusting import add_trust
    from ambit_replay.api.verifying import verify
    from ambit_replay.authoring.history.event import DraftChoices
    from ambit_replay.authoring.scaffold import new_case
    from ambit_replay.errors import AmbitReplayError, InputError, MachineError, VerificationError
    from ambit_replay.formats.document import Document
    from ambit_replay.formats.states import State
    from ambit_replay.gateway.services.contract import SimulatedService
    from ambit_replay.options import Options

# Each name is imported on first use, so that the command line starts quickly.
_MODULES = {
    "api.adjudicating": ("adjudicate",),
    "api.candidates": ("new_candidate",),
    "api.chain": ("export_in_toto",),
    "api.checking": ("check_case",),
    "api.claim_checking": ("check_claim",),
    "api.claims": ("claim",),
    "api.comparing": ("compare",),
    "api.conformance": ("conformance", "import_action_effect", "import_agent_hooks"),
    "api.custody": ("custody",),
    "api.doctor": ("doctor",),
    "api.drafting": ("case_from_git", "case_from_pypi"),
    "api.effects": ("add_reference_gate", "effect_scores", "import_effects_corpus"),
    "api.exporting": ("export",),
    "api.housekeeping": ("clean_store", "list_store"),
    "api.importing": ("import_harbor", "import_predictions", "import_swebench"),
    "api.keys": ("export_key",),
    "api.leaderboard": ("leaderboard",),
    "api.notices": ("hold", "retire", "reveal"),
    "api.publishing": ("publish",),
    "api.pulling": ("pull",),
    "api.replaying": ("replay",),
    "api.reporting": ("report",),
    "api.running": ("judge", "run"),
    "api.sealing": ("grant", "seal"),
    "api.showing": ("show",),
    "api.submissions": ("judge_submission",),
    "api.trusting": ("add_trust",),
    "api.verifying": ("verify",),
    "authoring.history.event": ("DraftChoices",),
    "authoring.scaffold": ("new_case",),
    "errors": ("AmbitReplayError", "InputError", "MachineError", "VerificationError"),
    "formats.document": ("Document",),
    "formats.states": ("State",),
    "gateway.services.contract": ("SimulatedService",),
    "options": ("Options",),
}

__all__ = [
    "AmbitReplayError",
    "Document",
    "DraftChoices",
    "InputError",
    "MachineError",
    "Options",
    "SimulatedService",
    "State",
    "VerificationError",
    "add_reference_gate",
    "add_trust",
    "adjudicate",
    "case_from_git",
    "case_from_pypi",
    "check_case",
    "check_claim",
    "claim",
    "clean_store",
    "compare",
    "conformance",
    "custody",
    "doctor",
    "effect_scores",
    "export",
    "export_in_toto",
    "export_key",
    "grant",
    "hold",
    "import_action_effect",
    "import_agent_hooks",
    "import_effects_corpus",
    "import_harbor",
    "import_predictions",
    "import_swebench",
    "judge",
    "judge_submission",
    "leaderboard",
    "list_store",
    "new_candidate",
    "new_case",
    "publish",
    "pull",
    "replay",
    "report",
    "retire",
    "reveal",
    "run",
    "seal",
    "show",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
