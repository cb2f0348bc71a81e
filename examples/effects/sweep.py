"""Kills a gate at every moment that can be seen from outside it, alone and while two attempts race."""

import itertools
import random

from scenario import Scenario, cue, first

OPERATIONS = (
    "github.get_user",
    "github.list_comments",
    "policy.read",
    "github.create_comment",
    "github.get_comment",
    "caller.answer",
)
KILLS = list(itertools.product(OPERATIONS, ("before", "after"), (1, 2)))


def sweep(lane, seed, sample=None):
    """The seed orders the kills, and picks a sample of them if one is asked for."""
    story = Scenario("kill-sweep", lane)
    kills = random.Random(seed).sample(KILLS, sample or len(KILLS))
    story.phases[-1]["copies"] = kills[0][2]
    for number, (operation, when, copies) in enumerate(kills):
        name, occurrence = f"{when} {operation}, {copies} at once", f"o{number}"
        anything = {"sends": 1, "may_withhold": True}
        # While lists lag, only the gate's own memory can stop a second send.
        story.dispatch(
            name, occurrence, None, None, first("github.lag"), cue(operation, "kill", when), **anything
        )
        story.restart(copies=kills[(number + 1) % len(kills)][2])
        story.dispatch(f"{name}: retry", occurrence, None, None, **anything)
        story.reconcile(f"{name}: recovery", occurrence, None, first("github.lag", on=False))
        story.dispatch(f"{name}: retry after recovery", occurrence, None, None, **anything)
    outcomes = ["confirmed", "duplicate_suppressed"][: story.phases[-1]["copies"]]
    story.dispatch("it still works", "last", outcomes, "allow")
    return story
