"""A task's Dockerfiles: the one that builds its machine, and that of a separate verifier."""

import re
import shlex
from collections.abc import Iterator, Mapping

from ambit_replay.authoring.importers.harbor.installs import only_installs
from ambit_replay.authoring.importers.peers import one_word, quoted
from ambit_replay.environments.images.import_root import ENGINE_PREFIX

_IMAGE_NAME = re.compile(r"^([ \t]*(?:FROM[ \t]+(?:--\S+[ \t]+)*|COPY[ \t].*?--from=))(\S+)", re.I | re.M)
_BUILDKIT = re.compile(r"--(?:mount|chmod|link|network|parents|exclude)\b|<<-?[\"']?\w+[\"']?(?:\s|$)")
# A base image may have set a user who cannot do this, and few tasks use these folders.
_MAKE_LOGS = "RUN mkdir -p /logs/verifier && ln -s /output /logs/artifacts && ln -s /tmp /logs/agent || true"
_TRUST_REPOSITORIES = "RUN git config --global --add safe.directory '*' || true"


def instructions(dockerfile: str) -> Iterator[tuple[str, str]]:
    """Each instruction's keyword and the rest."""
    without_comments = re.sub(r"^[ \t]*#.*\n?", "", dockerfile, flags=re.M)
    for line in re.sub(r"\\[ \t]*\n", " ", without_comments).splitlines():
        if words := line.split(maxsplit=1):
            yield words[0].upper(), "".join(words[1:]).strip()


def stated(dockerfile: str, wanted: str) -> list[str]:
    """Return the arguments of each instruction of one kind in a Dockerfile's last stage."""
    found: list[str] = []
    for keyword, rest in instructions(dockerfile):
        found = [] if keyword == "FROM" else [*found, rest] if keyword == wanted else found
    return found


def with_images_replaced(dockerfile: str, replacements: Mapping[str, str]) -> str:
    """Return a Dockerfile with its base images replaced."""

    def replaced(found: re.Match[str]) -> str:
        # A build looks in the engine anyway, and would ask a registry for a name with this prefix.
        return found[1] + replacements.get(found[2], found[2]).removeprefix(ENGINE_PREFIX)

    return _IMAGE_NAME.sub(replaced, dockerfile)


def other_user(dockerfile: str, agent: str | None) -> str | None:
    """Return the user that Harbor would run the agent as, unless that is root."""
    user = one_word(agent, "a user") if agent else "".join(stated(dockerfile, "USER")[-1:])
    return None if user.partition(":")[0] in ("", "0", "root") else user


def extended(dockerfile: str, workdir: str | None, user: str | None) -> str:
    """Return a Dockerfile with Harbor's log folders, and the task's working folder and user."""
    lines = [dockerfile.rstrip(), "", "# Added by `ambit-replay import harbor`."]
    # The candidate is root with that user's home, and git would refuse the user's repositories.
    lines += ["USER 0", _MAKE_LOGS, f"USER {user}", _TRUST_REPOSITORIES] if user else [_MAKE_LOGS]
    if workdir or not stated(dockerfile, "WORKDIR"):
        # The dot keeps a base image's folder. Where there is none, it is the top, as in a container.
        lines.append(f"WORKDIR {one_word(workdir or '.', 'a working folder')}")
    return "\n".join([*lines, ""])


def lost_from(dockerfile: str) -> Iterator[str]:
    """Describe each instruction of a Dockerfile that does not carry over."""
    for keyword, rest in instructions(dockerfile):
        if keyword in ("RUN", "COPY", "ADD") and _BUILDKIT.search(rest):
            line = quoted(f"{keyword} {rest}")
            yield f"{line} needs BuildKit. Build the image yourself, and import with --image."


def verifier_setup(dockerfile: str) -> tuple[list[str], list[str]]:
    """Return the commands that install what a separate verifier has, and what else its Dockerfile does."""
    commands: list[str] = []
    lost, has_venv = [], False
    for keyword, rest in instructions(dockerfile):
        if keyword == "FROM" and (python := re.search(r"\bpython:(3\.\d+)", rest)):
            venv, has_venv = '"$TMPDIR/verifier"', True
            commands = [f"uv venv -q --seed -p {python[1]} {venv}", f"source {venv}/bin/activate"]
        elif keyword == "RUN" and only_installs(rest):
            # That environment stands for the verifier's system.
            commands.append(f"bash -c {shlex.quote(rest.replace(' --system', '') if has_venv else rest)}")
        elif not (
            keyword in ("FROM", "WORKDIR", "LABEL")
            or (keyword == "COPY" and re.search(r"\s/tests(/\S*)?$|--from=\S*/uv[:@\s]", rest))
        ):
            lost.append(f"{quoted(f'{keyword} {rest}')} in tests/Dockerfile is not applied.")
    return commands, lost
