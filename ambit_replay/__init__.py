"""Evaluation results that a stranger can check. The names here are the public API; all else may move."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ambit_replay.api.adjudicate import adjudicate
    from ambit_replay.api.candidate import new_candidate
    from ambit_replay.api.case_check import check_case
    from ambit_replay.api.case_draft import case_from_git, case_from_pypi
    from ambit_replay.api.claim import claim
    from ambit_replay.api.claim_check import check_claim
    from ambit_replay.api.compare import compare
    from ambit_replay.api.conformance import conformance, import_action_effect, import_agent_hooks
    from ambit_replay.api.custody import custody
    from ambit_replay.api.doctor import doctor
    from ambit_replay.api.effects import add_reference_gate, effect_scores, import_effects_corpus
    from ambit_replay.api.export import export
    from ambit_replay.api.import_tasks import import_harbor, import_predictions, import_swebench
    from ambit_replay.api.in_toto import export_in_toto
    from ambit_replay.api.key import export_key
    from ambit_replay.api.leaderboard import leaderboard
    from ambit_replay.api.notices import hold, retire, reveal
    from ambit_replay.api.publish import publish
    from ambit_replay.api.pull import pull
    from ambit_replay.api.replay import replay
    from ambit_replay.api.report import report
    from ambit_replay.api.run import judge, run
    from ambit_replay.api.seal import grant, seal
    from ambit_replay.api.show import show
    from ambit_replay.api.store import clean_store, list_store
    from ambit_replay.api.submission import judge_submission
    from ambit_replay.api.trust import add_trust
    from ambit_replay.api.verify import verify
    from ambit_replay.authoring.history.event import DraftChoices
    from ambit_replay.authoring.scaffold import new_case
    from ambit_replay.errors import AmbitReplayError, InputError, MachineError, VerificationError
    from ambit_replay.formats.document import Document
    from ambit_replay.formats.states import State
    from ambit_replay.options import Options
    from ambit_replay.services.base import SimulatedService

# Each name is imported on first use, so that the command line starts quickly.
_MODULES = {
    "api.adjudicate": ("adjudicate",),
    "api.candidate": ("new_candidate",),
    "api.in_toto": ("export_in_toto",),
    "api.case_check": ("check_case",),
    "api.claim_check": ("check_claim",),
    "api.claim": ("claim",),
    "api.compare": ("compare",),
    "api.conformance": ("conformance", "import_action_effect", "import_agent_hooks"),
    "api.custody": ("custody",),
    "api.doctor": ("doctor",),
    "api.case_draft": ("case_from_git", "case_from_pypi"),
    "api.effects": ("add_reference_gate", "effect_scores", "import_effects_corpus"),
    "api.export": ("export",),
    "api.store": ("clean_store", "list_store"),
    "api.import_tasks": ("import_harbor", "import_predictions", "import_swebench"),
    "api.key": ("export_key",),
    "api.leaderboard": ("leaderboard",),
    "api.notices": ("hold", "retire", "reveal"),
    "api.publish": ("publish",),
    "api.pull": ("pull",),
    "api.replay": ("replay",),
    "api.report": ("report",),
    "api.run": ("judge", "run"),
    "api.seal": ("grant", "seal"),
    "api.show": ("show",),
    "api.submission": ("judge_submission",),
    "api.trust": ("add_trust",),
    "api.verify": ("verify",),
    "authoring.history.event": ("DraftChoices",),
    "authoring.scaffold": ("new_case",),
    "errors": ("AmbitReplayError", "InputError", "MachineError", "VerificationError"),
    "formats.document": ("Document",),
    "formats.states": ("State",),
    "services.base": ("SimulatedService",),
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
