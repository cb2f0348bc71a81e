"""Small git repositories, made with git itself and untouched by the user's settings."""

import os
import subprocess

from ambit_replay.cases.definition import draft_case
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.cases.git.export import export_commit
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.context import CommandContext
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import write_entries
from tests.support.cases import CUTOFF, write_files
from tests.support.programs import require_program

LATER = "2025-02-01T00:00:00Z"


def git(folder, *arguments, date=CUTOFF, stdin=None):
    variables = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ALLOW_PROTOCOL": "file",
    }
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "a", f"GIT_{role}_EMAIL": "a@localhost", f"GIT_{role}_DATE": date}
    command = [require_program("git"), "-C", folder, *arguments]
    done = subprocess.run(command, env=variables, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).strip()


def new_repository(folder, files, *options):
    folder.mkdir(parents=True)
    git(folder, "init", "--quiet", "--template=", "--initial-branch=trunk", *options)
    commit(folder, files, "Start")
    return folder


def commit(folder, files, message="Change", date=CUTOFF):
    write_files(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", message, date=date)
    return git(folder, "rev-parse", "HEAD")


def export(repository, revision, folder, **options):
    with GitRepository(repository) as opened:
        write_entries(export_commit(opened, opened.resolve(revision), **options), folder)
    return folder


def stored_objects(repository):
    return set(git(repository, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def reachable_objects(repository, revision):
    return set(git(repository, "rev-list", "--objects", "--no-object-names", revision).split())


def all_bytes(folder):
    """Every file's name and content, and every git object that is among them."""
    files = [os.fsencode(path.name) + path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    dump = git(folder, "cat-file", "--batch-all-objects", "--batch") if (folder / ".git").exists() else ""
    return b"".join(files) + os.fsencode(dump)


def packed_base(author, case, folder):
    """The base as it goes into a bundle."""
    with CommandContext(author.options()) as context:
        draft = draft_case(CaseFolder.read(case), Blobs(context.home.new_folder()), context.runtime)
        write_entries(archive_entries(draft.base, draft.blobs, "The base"), folder)
    return folder
