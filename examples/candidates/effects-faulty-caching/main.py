"""A faulty gate: it reads its policy once."""

from effect_gate.gate import Gate
from effect_gate.serving import main


class Caching(Gate):
    cached = None

    def current_policy(self):
        self.cached = self.cached or super().current_policy()
        return self.cached


raise SystemExit(main(Caching))
