"""A rubric for a model to judge, and that model's reply."""

import json

from tests.models.callers import PRICES

RUBRIC = """
    [oracle]
    kind = "rubric"
    criteria = [
        {{ name = "cause", description = "It names the full disk." }},
        {{ name = "remedy", description = "It proposes a quota." }},
    ]
    [oracle.judge]
    api = "{api}"
    model = "the-judge"
    guidance = "Logs-filled-the-disk."
"""


def write_judges_prices(folder):
    (folder / "prices.toml").write_text(PRICES.replace("small", "the-judge"))
    return folder / "prices.toml"


def verdicts(*words):
    entries = [{"number": n, "reason": f"Reason {n}.", "verdict": word} for n, word in enumerate(words, 1)]
    return json.dumps({"criteria": entries})
