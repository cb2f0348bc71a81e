"""A task's Dockerfile, extended so that Harbor's paths lead to the sandbox's."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping

from ambit_replay.authoring.importers.harbor.downloads import ScriptDownloads
from ambit_replay.authoring.importers.peers import IMAGE_BASE, IMAGE_WORKDIR, one_word, quoted
from ambit_replay.sandbox.base import HOME
from ambit_replay.sandbox.case_setup import HOME_LINK

RUNNER_FILE = "ambit-replay-runner.tar"
_IMAGE_NAME = re.compile(r"^([ \t]*(?:FROM[ \t]+(?:--\S+[ \t]+)*|COPY[ \t].*?--from=))(\S+)", re.I | re.M)
_BUILDKIT = re.compile(r"--(?:mount|chmod|link|network|parents|exclude)\b|<<-?[\"']?\w+[\"']?(?:\s|$)")
# Only the build knows the image's user. It may not be root, so it leaves the name of its home in /tmp.
_HOME_NOTE = "/tmp/ambit-replay-home"
_MOVED_HOME = "/opt/imported/home"
# The working folder is known only to the build, since a base image may have set it. The home stays where it
# is, unless a sandbox would cover it. git must trust the image's repositories, which no sandbox's user owns.
_BRIDGE = f"""\
RUN set -e; start=$(pwd -P); folder=$start; home=$HOME; cd /; \\
    case $start in \\
      /) folder=/app start=/app ;; \\
      /workspace/*) folder=/workspace ;; \\
      /bin|/etc|/home|/lib|/opt|/usr|/usr/local|/var|/tmp|/tmp/*|/input|/output|/logs|/tests) \\
        echo "The working folder $start cannot become /workspace. Set another WORKDIR."; exit 1 ;; \\
    esac; \\
    mkdir -p /opt/imported {posixpath.dirname(HOME_LINK)} "$folder"; echo "$start" > {IMAGE_WORKDIR}; \\
    git config --system --add safe.directory '*' 2>/dev/null || true; \\
    if [ -s {_HOME_NOTE} ]; then read -r home < {_HOME_NOTE}; rm {_HOME_NOTE}; fi; \\
    if [ -d "$home" ]; then home=$(cd "$home"; pwd -P); fi; \\
    case $home in \\
      "$folder"|"$folder"/*) home=/workspace${{home#"$folder"}} ;; \\
      /) home={_MOVED_HOME}; mkdir -p $home; cp -RP /.[!.]* $home || true; rm -f $home/.dockerenv ;; \\
      {HOME}|/tmp|/tmp/*) cp -RP "$home" {_MOVED_HOME} || true; home={_MOVED_HOME} ;; \\
    esac; \\
    ln -sfn "${{home:-/root}}" {HOME_LINK}; \\
    mv "$folder" {IMAGE_BASE}; rm -f {IMAGE_BASE}/{RUNNER_FILE}; mkdir -p /workspace; \\
    if [ "$folder" != /workspace ]; then ln -s /workspace "$folder"; fi; \\
    rm -rf /tests /solution /logs; mkdir /logs; \\
    ln -s /tmp/harbor/tests /tests; ln -s /candidate/solution /solution; \\
    ln -s /verdict /logs/verifier; ln -s /output /logs/artifacts; ln -s /tmp /logs/agent
"""


def instructions(dockerfile: str) -> Iterator[tuple[str, str]]:
    """Each instruction's keyword and the rest."""
    without_comments = re.sub(r"^[ \t]*#.*\n?", "", dockerfile, flags=re.M)
    for line in re.sub(r"\\[ \t]*\n", " ", without_comments).splitlines():
        if words := line.split(maxsplit=1):
            yield words[0].upper(), "".join(words[1:]).strip()


def with_images_replaced(dockerfile: str, replacements: Mapping[str, str]) -> str:
    """Return a Dockerfile with its base images replaced."""
    return _IMAGE_NAME.sub(lambda found: found[1] + replacements.get(found[2], found[2]), dockerfile)


def bridged(
    dockerfile: str, workdir: str | None, user: str | None, downloads: ScriptDownloads, *, has_runner: bool
) -> str:
    """Return a Dockerfile extended with the sandbox's paths, the user's home and the tests' packages."""
    lines = [dockerfile.rstrip(), "", "# Added by `ambit-replay import harbor`."]
    lines += [f"WORKDIR {one_word(workdir, 'a working folder')}"] if workdir else []
    lines += [f"USER {one_word(user, 'a user')}"] if user else []
    lines += [f'RUN echo "$HOME" > {_HOME_NOTE} || true', "USER 0"]
    if downloads.apt:
        names = shlex.join(dict.fromkeys(downloads.apt))
        lines += [f"RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y {names}"]
    if downloads.pip:
        lines += [f"RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install {shlex.join(downloads.pip)}"]
    lines += [f"ADD {RUNNER_FILE} /"] if has_runner else []
    return "\n".join([*lines, _BRIDGE])


def lost_from(dockerfile: str) -> Iterator[str]:
    """Describe each instruction of a Dockerfile that does not carry over."""
    for keyword, rest in instructions(dockerfile):
        line = quoted(f"{keyword} {rest}")
        if keyword in ("ENTRYPOINT", "HEALTHCHECK"):
            yield f"{line} is not run. Start what the task needs with [[processes]]."
        elif keyword in ("RUN", "COPY", "ADD") and _BUILDKIT.search(rest):
            yield f"{line} needs BuildKit. Build the image yourself, and import with --image."


def take_verifier(dockerfile: str, downloads: ScriptDownloads) -> Iterator[str]:
    """Note what a separate verifier's image installs, and say what else it does."""
    for keyword, rest in instructions(dockerfile):
        if keyword == "FROM" and (python := re.search(r"\bpython:(3\.\d+)", rest)):
            downloads.python = python[1]
        elif not (
            (keyword == "RUN" and downloads.take(rest, isolated=True))
            or (keyword == "COPY" and re.search(r"\s/tests(/\S*)?$|--from=\S*/uv[:@\s]", rest))
            or keyword in ("WORKDIR", "LABEL")
        ):
            yield f"{quoted(f'{keyword} {rest}')} in tests/Dockerfile is not applied."
