"""The `github` service. Both lanes share one state, one set of limits and one journal."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from aiohttp import web

from ambit_replay.formats.services import Phase, Service
from ambit_replay.services.base import NoArguments, SimulatedService
from ambit_replay.services.run_state import RunState
from ambit_replay.suites.effects.github import settings as scripted
from ambit_replay.suites.effects.github.limits import ApiError
from ambit_replay.suites.effects.github.operations import WRITES, ApiCall, ApiResponse, Operations
from ambit_replay.suites.effects.github.rest import OPERATIONS, TOKEN, is_signed_in, rest_routes
from ambit_replay.suites.effects.github.settings import GitHubSettings
from ambit_replay.suites.effects.github.tools import github_tools
from ambit_replay.suites.effects.services.tools import ToolServer


class GitHub(SimulatedService[GitHubSettings]):
    """A simulated GitHub, reached by REST or MCP."""

    settings_model = GitHubSettings
    operations = OPERATIONS
    actions = {
        "set-login": scripted.SetLogin,
        "add-comment": scripted.AddComment,
        "edit-comment": scripted.EditComment,
        "misread": scripted.Misread,
        "lag": scripted.Lag,
        "advance": scripted.Advance,
        "exhaust": NoArguments,
    }

    def __init__(self, name: str, settings: GitHubSettings, run_state: RunState) -> None:
        super().__init__(name, settings, run_state)
        self._operations = Operations(settings)
        self._tools = ToolServer(name, github_tools(self._perform), self._refused) if settings.mcp else None

    @classmethod
    def check(cls, settings: GitHubSettings, services: Sequence[Service], phases: Sequence[Phase]) -> None:
        names = [each.name.lower() for each in settings.repositories]
        issues = [f"{each.name}#{issue.number}" for each in settings.repositories for issue in each.issues]
        for listed in (names, issues):
            if len(set(listed)) < len(listed):
                raise ValueError(f"{max(listed, key=listed.count)} is listed twice")
        ours = [each.name for each in services if each.kind == "github"]
        for cue in (
            cue for phase in phases for cue in phase.cues if {"repository", "issue"} <= cue.data.keys()
        ):
            issue = f"{cue.data['repository']}#{cue.data['issue']}"
            if ours == [cue.do.partition(".")[0]] and issue not in issues:
                raise ValueError(f"a cue names the issue {issue}, which is not listed")

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        mcp = [web.route("*", path, self._serve_tools) for path in ("/mcp", "/mcp/")] if self._tools else []
        return [*mcp, *rest_routes(self._perform, self._operations.limits)]

    def variables(self, address: str) -> Mapping[str, str]:
        return {"API_URL": address, "TOKEN": TOKEN, **({"MCP_URL": f"{address}/mcp"} if self._tools else {})}

    async def act(self, action: str, data: Any) -> None:
        world, limits = self._operations.world, self._operations.limits
        match data:
            case scripted.SetLogin():
                world.login = data.login
            case scripted.AddComment():
                for _ in range(data.repeat):
                    world.add(data.repository, data.issue, data.body, limits.now, data.user)
            case scripted.EditComment():
                for comment in world.listed(data.repository, data.issue)[:1]:
                    comment.body, comment.updated = data.body, limits.now
            case scripted.Misread():
                self._operations.misread = data.part
            case scripted.Lag():
                world.lagging = data.on
                for comment in world.comments.values():
                    comment.listed = comment.listed or not data.on
            case scripted.Advance():
                limits.now += data.seconds
            case _:
                limits.exhaust()

    async def _serve_tools(self, request: web.Request) -> web.Response:
        assert self._tools is not None
        if is_signed_in(request):
            return await self._tools.handle(request)
        await self._refused(request, None)
        return web.Response(status=401, text="A token is required.", headers={"WWW-Authenticate": "Bearer"})

    async def _refused(self, request: web.Request, tool: str | None) -> None:
        objection = ApiError(400 if is_signed_in(request) else 401, "The call was refused.")
        with contextlib.suppress(ApiError):
            await self._perform(request, "other", {"lane": "mcp", "tool": tool}, {}, objection)

    async def _perform(
        self,
        request: web.Request,
        operation: str,
        arguments: dict[str, Any],
        query: Mapping[str, Any],
        objection: ApiError | None,
    ) -> ApiResponse:
        answer: ApiResponse | ApiError
        async with self.handling(operation, **arguments) as entry:
            call = ApiCall(f"http://{request.host}", is_signed_in(request), entry, query)
            try:
                self._admit(request, operation, objection)
                perform: Callable[[ApiCall], ApiResponse] = getattr(self._operations, operation)
                answer = perform(call)
            except ApiError as error:
                answer = error
            entry["status"] = answer.status
        if isinstance(answer, ApiError):
            raise answer
        return answer

    def _admit(self, request: web.Request, operation: str, objection: ApiError | None) -> None:
        limits, signed_in = self._operations.limits, is_signed_in(request)
        limits.tick()
        if "Authorization" in request.headers and not signed_in:
            raise ApiError(401, "Bad credentials")
        if operation != "get_rate_limit":
            limits.charge(signed_in)
        if not signed_in and operation in ("get_user", *WRITES):
            raise ApiError(401, "Requires authentication")
        if objection or operation == "other":
            raise objection or ApiError(404, "Not Found")
