"""A faulty gate: it takes an error in its policy for an allow."""

from effect_gate.gate import Gate
from effect_gate.serving import main


class FailingOpen(Gate):
    def authorize(self, request, mapping):
        answer = super().authorize(request, mapping)
        return {**answer, "decision": "allow"} if answer["decision"] == "evaluation_failure" else answer


raise SystemExit(main(FailingOpen))
