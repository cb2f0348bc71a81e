"""What a case may not ask for in its scope."""

import posixpath
from collections.abc import Iterator

from ambit_replay.formats.oracle import OracleRules

_NOT_KEPT = ("/candidate/", "/dev/", "/input/", "/opt/candidate/", "/oracle/", "/proc/", "/sys/", "/verdict/")


def scope_conflicts(rules: OracleRules, *, is_machine: bool) -> Iterator[tuple[str, str]]:
    """Yield the cause and the remedy for each of an oracle's rules that could not work."""
    for path in rules.deliverables or ():
        place = posixpath.normpath(posixpath.join("/workspace", path))
        if is_machine and (place == "/" or f"{place}/".startswith(_NOT_KEPT)):
            yield f"the deliverable {path} is not a place whose changes are kept", "Name another path."
        if not is_machine and not place.startswith(("/workspace/", "/output/")):
            yield (
                f"the deliverable {path} is not under /workspace or /output",
                'Name another path, or set scope = "machine".',
            )
    if not is_machine:
        return
    if rules.subject:
        yield (
            '`oracle.subject` cannot be used with scope = "machine"',
            "Remove it. The oracle reaches what the candidate left running on 127.0.0.1.",
        )
    for path in rules.protected:
        if path.startswith("/") and not path.startswith("/workspace/"):
            yield (
                f"`oracle.protected` names {path}, but only paths in /workspace can be restored",
                "To fail a candidate that changes another path, list it in [[oracle.forbidden]].",
            )
