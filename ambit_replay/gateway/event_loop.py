"""The one event loop, on a thread of its own, and the Unix sockets that it serves."""

import asyncio
import contextlib
import logging
import shutil
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from ambit_replay.errors import MachineError
from ambit_replay.gateway.session import socket_folder

_SHUTDOWN_SECONDS = 0.05
# A candidate's malformed HTTP is its own affair, and must not fill the operator's terminal.
_SILENT = logging.Logger("ambit_replay.gateway", logging.CRITICAL + 1)

Result = TypeVar("Result")
Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class EventLoop:
    """An asyncio loop on its own thread, which serves Unix sockets."""

    def __init__(self) -> None:
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._live()), name="gateway", daemon=True)
        self._thread.start()
        self._ready.wait()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def serve_application(self, application: web.Application) -> contextlib.AbstractContextManager[Path]:
        return self._serve(
            lambda: web.AppRunner(
                application, access_log=None, logger=_SILENT, shutdown_timeout=_SHUTDOWN_SECONDS
            )
        )

    def serve_handler(self, handler: Handler, *, cancel: bool) -> contextlib.AbstractContextManager[Path]:
        """Serve a request handler on a new Unix socket, and give the socket's path.

        With `cancel`, a handler is cancelled when its client hangs up.
        """
        return self._serve(
            lambda: web.ServerRunner(
                web.Server(handler, access_log=None, logger=_SILENT, handler_cancellation=cancel),
                shutdown_timeout=_SHUTDOWN_SECONDS,
            )
        )

    @contextlib.contextmanager
    def _serve(self, make_runner: Callable[[], web.BaseRunner]) -> Iterator[Path]:
        async def start(path: Path) -> web.BaseRunner:
            runner = make_runner()
            await runner.setup()
            try:
                await web.UnixSite(runner, str(path)).start()
            except BaseException:
                await runner.cleanup()
                raise
            return runner

        with contextlib.ExitStack() as stack:
            try:
                path = socket_folder() / "socket"
                stack.callback(shutil.rmtree, path.parent, ignore_errors=True)
                runner = self.run(start(path))
            except OSError as error:
                raise MachineError(f"The gateway cannot open a socket: {error}.", "Check TMPDIR.") from None
            stack.callback(lambda: self.run(runner.cleanup()))
            yield path

    async def _live(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        self._ready.set()
        await self._closing.wait()
