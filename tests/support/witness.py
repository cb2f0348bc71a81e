"""A witness with a home of its own, served in this process or in one that can be killed."""

import contextlib
import json
import os
from unittest import mock

from ambit_replay.api.witness import serve_witness


@contextlib.contextmanager
def serving(owner, server, port=0, certificate=None, **choices):
    """Give the URL of a witness that passes calls to a `ModelServer`."""
    with contextlib.ExitStack() as stack:
        with mock.patch.dict(os.environ, server.variables):
            witness = serve_witness(port, certificate=certificate, options=owner.options(**choices))
            running = stack.enter_context(witness)
        yield running.url


@contextlib.contextmanager
def witness_process(owner, server, port=0, *flags):
    """Give the URL of `witness serve`. It is killed at the end of the block, with no chance to tidy up."""
    with owner.start("witness", "serve", "--port", port, "--json", *flags, **server.variables) as process:
        try:
            printed = ""
            while not printed.rstrip(" ").endswith("}\n"):
                printed += (line := process.stdout.readline())
                assert line, process.stderr.read()
            yield json.loads(printed)["url"]
        finally:
            process.kill()


def port_of(url):
    return int(url.rpartition(":")[2])
