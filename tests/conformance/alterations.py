"""Seeded changes to JSON values."""

import copy


def places(value):
    """Each container and key in it."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def alter(value, random, replacements):
    """Make one change, in place."""
    everywhere = list(places(value))
    container, key = random.choice(everywhere)
    old, roll = container[key], random.random()
    if roll < 0.15:
        del container[key]
    elif roll < 0.4 and isinstance(old, list) and old:
        old.insert(
            random.randrange(len(old) + 1), copy.deepcopy(random.choice(old)) if roll < 0.3 else old.pop()
        )
    elif roll < 0.25 and isinstance(old, dict):
        old["extra"] = 1
    elif roll < 0.6:
        alike = [other[name] for other, name in everywhere if type(other[name]) is type(old)]
        container[key] = copy.deepcopy(random.choice(alike))
    elif roll < 0.7 and isinstance(old, str):
        container[key] = old + random.choice(["x", "\n", "0", "#"])
    else:
        container[key] = copy.deepcopy(random.choice(replacements))
