"""Runs a witness, and checks its log: the `witness serve` and `witness check` commands."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import open_source
from ambit_replay.errors import InputError
from ambit_replay.formats.tape import ModelApi
from ambit_replay.formats.witness import Head
from ambit_replay.gateway.event_loop import EventLoop
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.gateway.upstream.account import Upstream, is_configured, is_loopback, upstream_from
from ambit_replay.options import Options
from ambit_replay.results.verify_witness import forked_log, heads_in, require_one_log
from ambit_replay.store.config_files import read_settings
from ambit_replay.store.files import locked_folder
from ambit_replay.witness import protocol
from ambit_replay.witness.calls import CallSettings
from ambit_replay.witness.connection import WitnessConnection
from ambit_replay.witness.log import Log
from ambit_replay.witness.server import Witness

_CHECK_PATIENCE = 2


@dataclass(frozen=True)
class RunningWitness:
    """A witness that is listening: its signer and its address."""

    url: str
    signer: str
    apis: tuple[ModelApi, ...]
    log: Path


@dataclass(frozen=True)
class WitnessCheck:
    """The outcome of checking a witness's log.

    Returned only if no fork was found. `against_log` says that the witness's own log links the heads.
    """

    witness: str
    heads: int
    against_log: bool


@contextlib.contextmanager
def serve_witness(
    port: int,
    *,
    host: str = "127.0.0.1",
    certificate: PathLike | None = None,
    private_key: PathLike | None = None,
    options: Options | None = None,
) -> Iterator[RunningWitness]:
    """Serve as a witness for the length of a `with` block, to the runners whom your home trusts.

    It calls the providers that your own environment variables name. `options.max_cost` is for each runner.

    Args:
        port: The port to listen on, or 0 for any free one.
        host: The address to listen on. Any but loopback needs a certificate.
        certificate: A PEM file with the TLS certificate and its chain.
        private_key: A PEM file with the certificate's key, if it is not in the same file.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    tls = _tls(host, certificate, private_key)
    with CommandContext(options) as context, contextlib.ExitStack() as resources:
        settings, identity = _call_settings(context.options), context.keyring.identity()
        path = context.home.create() / "witness" / "log.sqlite"
        path.parent.mkdir(mode=0o700, exist_ok=True)
        resources.enter_context(locked_folder(path.parent))
        log = resources.enter_context(contextlib.closing(Log(path)))
        loop = resources.enter_context(contextlib.closing(EventLoop()))
        witness, serving = (
            Witness(log, identity, context.keyring.policy, settings),
            contextlib.AsyncExitStack(),
        )
        port = loop.run(serving.enter_async_context(witness.listening(host, port, tls)))
        resources.callback(lambda: loop.run(serving.aclose()))
        url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        yield RunningWitness(url, identity.signer, tuple(settings.upstreams), path)


def check_witness(results: Paths, *, url: str | None = None, options: Options | None = None) -> WitnessCheck:
    """Check that a witness told one history to several results. Raises `VerificationError` at a fork.

    Args:
        results: Results or kits that name the same witness. You need not trust their signers.
        url: The witness's address. With it, its present log must also lead through every head in them.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        verifier = context.keyring.verifier(unknown_signer=True)
        opened = [open_source(path, verifier, context.home).records for path in path_list(results)]
        witnesses = {each.plan.predicate.witness for each in opened}
        if len(witnesses) != 1 or (witness := witnesses.pop()) is None:
            raise InputError(
                "These results do not all name one witness.", "`verify` shows each one's witness."
            )
        require_one_log(opened)
        heads = {head.size: head for each in opened for head in heads_in(each)}
    if url is not None:
        asyncio.run(_require_in_log(heads, witness, WitnessConnection(url)))
    return WitnessCheck(witness, len(heads), url is not None)


async def _require_in_log(heads: Mapping[int, Head], witness: str, connection: WitnessConnection) -> None:
    """Check that every head is in the witness's log.

    Hash the log's entries onto the first head, and meet each of the others on the way.
    """
    head, last = heads[min(heads)], max(heads)
    async with contextlib.AsyncExitStack() as resources:
        resources.push_async_callback(connection.close)
        while head.size < last:
            answer = await connection.ask(f"{protocol.LOG_PATH}?after={head.size}", patience=_CHECK_PATIENCE)
            entries = protocol.LogPage.from_bytes(answer, f"The log at {connection.url}").entries
            if not entries:
                raise forked_log(
                    witness, f"it has signed a head of {last} entries, and {connection.url} has fewer"
                )
            for entry in entries:
                head = head.after(entry)
                if heads.get(head.size, head) != head:
                    raise forked_log(
                        witness, f"the log at {connection.url} lacks its head of {head.size} entries"
                    )


def _call_settings(options: Options) -> CallSettings:
    upstreams: dict[ModelApi, Upstream] = {
        api: upstream_from(api, os.environ) for api in get_args(ModelApi) if is_configured(api, os.environ)
    }
    prices = read_settings(options.prices, Prices) if options.prices else None
    max_cost = CostLimit(options.max_cost).max_cost
    if max_cost is not None and prices is None:
        raise InputError(
            "A limit on cost cannot be enforced without prices.", "Give a file of prices with --prices."
        )
    if not upstreams:
        options.say(
            "No provider is set, so only candidates that call no model can run. Set OPENAI_API_KEY, for one."
        )
    elif max_cost is None:
        options.say(
            "The runners whom you trust may spend without limit. To set one, give --max-cost and --prices."
        )
    return CallSettings(upstreams, prices, max_cost, frozenset(options.allowed_fields))


def _tls(host: str, certificate: PathLike | None, private_key: PathLike | None) -> ssl.SSLContext | None:
    if certificate is None:
        if private_key is not None or not is_loopback(host):
            raise InputError(
                "A witness serves plain HTTP only on loopback, and no certificate is given.",
                "Give --certificate and --private-key, or leave out --host and put a TLS proxy in front.",
            )
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, private_key, password="")
    except OSError as error:
        raise InputError(
            f"The certificate {certificate} and its key cannot be loaded: {error.strerror}.",
            "Give both as PEM files, the key without a passphrase.",
        ) from None
    return context
