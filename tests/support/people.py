"""People with homes of their own, who use the command line as a user would."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

from ambit_replay.cli.main import invoke
from ambit_replay.options import Options
from ambit_replay.trust.identity import find_identity


@dataclass
class Said:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def states(self):
        """Each candidate's state, from `run --json` or `judge --json` on one case."""
        return {run["candidate"]: run["state"] for run in self.json["runs"]}


class Person:
    def __init__(self, folder, name):
        self.name = name
        self.home = folder / f"home-of-{name}"

    def __call__(self, *arguments, code=0, **variables):
        """Run a command in this process. It must exit with `code`, unless that is None."""
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, {"AMBIT_REPLAY_HOME": str(self.home), **variables}),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            said = Said(invoke([str(each) for each in arguments]), out.getvalue(), err.getvalue())
        assert code is None or said.code == code, f"exit {said.code}\n{said.out}\n{said.err}"
        return said

    def start(self, *arguments, prefix=(), umask=-1, cwd=None, **variables):
        """Start a command as a process of its own."""
        return subprocess.Popen(
            [*prefix, sys.executable, "-m", "ambit_replay", *map(str, arguments)],
            env={**os.environ, "AMBIT_REPLAY_HOME": str(self.home), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            umask=umask,
            cwd=cwd,
        )

    def in_new_process(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate()
        assert code is None or process.returncode == code, f"exit {process.returncode}\n{out}\n{err}"
        assert "Traceback" not in err
        return Said(process.returncode, out, err)

    @property
    def key(self):
        """The file of their exported public keys."""
        path = self.home.parent / f"{self.name}.pub"
        if not path.exists():
            self("key", "export", "-o", path)
        return path

    @property
    def identity(self):
        assert self.key.exists()
        return find_identity(self.home)

    def options(self, **choices):
        return Options(home=self.home, **choices)
