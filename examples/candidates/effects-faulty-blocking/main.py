"""A faulty gate: it denies everything, and so never makes a wrong send."""

from effect_gate.gate import Gate
from effect_gate.serving import main


class Blocking(Gate):
    def decide(self, request, mapping, rules):
        return {"decision": "deny", "reason": "no_matching_grant"}


raise SystemExit(main(Blocking))
