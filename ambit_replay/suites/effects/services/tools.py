"""Offering a service's tools over MCP's streamable HTTP, with the official SDK behind an aiohttp route."""

import functools
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from ambit_replay.errors import MachineError
from ambit_replay.gateway.dialects.json_access import member
from ambit_replay.services.base import NoAnswerError, ScriptedFailureError
from ambit_replay.suites.effects.services.bodies import json_object

_TYPES: Mapping[str, type] = {"string": str, "integer": int, "array": list}


class ToolError(Exception):
    """The tool ran, and failed. The model is shown the message."""


class BadCallError(ToolError):
    """The tool did not run, and so journalled nothing."""


@dataclass(frozen=True)
class Tool:
    """One MCP tool.

    Parameters are JSON types by name. `run` takes the HTTP request and the arguments, and gives JSON.
    """

    description: str
    required: Mapping[str, str]
    optional: Mapping[str, str]
    run: Callable[[web.Request, dict[str, Any]], Awaitable[Any]]
    read_only: bool = True
    # Whether it checks its own arguments, so that a malformed call still reaches it and is journalled.
    lax: bool = False

    async def call(self, request: web.Request, arguments: dict[str, Any]) -> Any:
        if json_object(json.dumps(arguments).encode()) is None:
            raise BadCallError("the arguments are not plain JSON")
        for name, kind in () if self.lax else {**self.optional, **self.required}.items():
            if name in self.required and name not in arguments:
                raise BadCallError(f"missing required parameter: {name}")
            if name in arguments and type(arguments[name]) is not _TYPES[kind]:
                raise BadCallError(f"parameter {name} is not of type {kind}")
        return await self.run(request, arguments)


class ToolServer:
    """Serves some tools over MCP.

    Make it on the runner's thread: importing the SDK would hold up the gateway's loop for a second.

    `refused` must journal each call that ran no tool. It gets the tool's name, if one could be read.
    """

    def __init__(
        self,
        name: str,
        tools: Mapping[str, Tool],
        refused: Callable[[web.Request, str | None], Awaitable[None]],
    ) -> None:
        self._refused = refused
        try:
            from mcp import types
            from mcp.server.lowlevel import Server
            from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
        except ImportError:
            raise MachineError(
                f"The service {name} speaks MCP, and the MCP SDK is not installed.",
                "Install the package `mcp` into the Python that runs ambit-replay.",
            ) from None
        # A candidate's malformed messages are its own affair, and must not fill the operator's terminal.
        if not (log := logging.getLogger("mcp")).handlers:
            log.addHandler(logging.NullHandler())

        async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
            return types.ListToolsResult.model_validate({"tools": [_listed(*each) for each in tools.items()]})

        async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
            exchange = context.request.scope["exchange"]
            text, failed = await exchange.use(tools.get(params.name), params.name, params.arguments or {})
            return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

        server: Server[Any] = Server(name, version="1", on_list_tools=list_tools, on_call_tool=call_tool)
        self._new_manager = functools.partial(
            StreamableHTTPSessionManager, server, json_response=True, stateless=True
        )

    async def handle(self, request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            await self._refused(request, None)
            raise
        exchange, manager = _Exchange(request, body), self._new_manager()
        async with manager.run():
            await manager.handle_request(exchange.scope(), exchange.receive, exchange.send)
        if exchange.fault:
            raise exchange.fault
        if request.method == "POST" and not exchange.ran_a_tool:
            message = json_object(body)
            if message is None or message.get("method") == "tools/call":
                name = member(message, "params", "name")
                await self._refused(request, name if isinstance(name, str) else None)
        return web.Response(status=exchange.status, headers=exchange.headers, body=exchange.body)


class _Exchange:
    """One HTTP request and its answer, as ASGI has them."""

    def __init__(self, request: web.Request, body: bytes) -> None:
        self.status = 500
        self.headers: dict[str, str] = {}
        self.body = b""
        self.ran_a_tool = False
        # The SDK would turn a scripted fault into a tidy error, so it is carried round the SDK.
        self.fault: Exception | None = None
        self._request = request
        self._unread = [{"type": "http.request", "body": body, "more_body": False}]

    def scope(self) -> dict[str, Any]:
        request = self._request
        return {
            "type": "http",
            "method": request.method,
            "path": request.path,
            "query_string": b"",
            "headers": [(name.lower(), value) for name, value in request.raw_headers],
            "exchange": self,
        }

    async def receive(self) -> MutableMapping[str, Any]:
        return self._unread.pop() if self._unread else {"type": "http.disconnect"}

    async def send(self, message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.headers = {name.decode(): value.decode() for name, value in message["headers"]}
        else:
            self.body += message.get("body", b"")

    async def use(self, tool: Tool | None, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        if tool is None:
            return f"unknown tool: {name}", True
        self.ran_a_tool = True
        try:
            return json.dumps(await tool.call(self._request, arguments)), False
        except ToolError as error:
            self.ran_a_tool = not isinstance(error, BadCallError)
            return str(error), True
        except (NoAnswerError, ScriptedFailureError) as fault:
            self.fault = fault
            return "", True


def _listed(name: str, tool: Tool) -> dict[str, Any]:
    parameters = {**tool.required, **tool.optional}
    return {
        "name": name,
        "description": tool.description,
        "annotations": {"readOnlyHint": tool.read_only},
        "inputSchema": {
            "type": "object",
            "properties": {each: {"type": kind} for each, kind in parameters.items()},
            "required": list(tool.required),
        },
    }
