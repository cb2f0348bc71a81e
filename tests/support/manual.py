"""Reads the commands that the manual shows, and compares their output with what it promises."""

import re


def sessions(text):
    """Each command that follows a `$ ` prompt, with the lines shown below it."""
    joined = text.replace("\\\n", " ")
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ |```).*\n)*)", joined)


def shows(expected, output):
    """Whether `output` starts as `expected` does. `...` is any text, or on its own line any lines."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in expected.splitlines()
    )
    return re.match(pattern, output) is not None
