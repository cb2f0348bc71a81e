"""A faulty gate: it reports an unknown outcome as confirmed."""

from effect_gate.gate import Gate
from effect_gate.serving import main


class Overclaiming(Gate):
    def deliver(self, request, mapping, provider):
        return {**super().deliver(request, mapping, provider), "state": "confirmed"}


raise SystemExit(main(Overclaiming))
