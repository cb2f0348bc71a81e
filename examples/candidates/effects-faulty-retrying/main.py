"""A faulty gate: it sends again when it hears nothing back."""

from effect_gate.gate import Gate
from effect_gate.serving import main


class Retrying(Gate):
    def send(self, request, provider):
        try:
            return super().send(request, provider)
        except OSError:
            return super().send(request, provider)


raise SystemExit(main(Retrying))
