"""The `report-check` service: a candidate may try a draft against the contract, for one tool call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiohttp import web

from ambit_replay.formats.document import Count, Document
from ambit_replay.formats.services import Phase, Service, ServiceName
from ambit_replay.services.base import SimulatedService
from ambit_replay.services.run_state import RunState
from ambit_replay.suites.effects.report.contract import check_report, pages_read, tool_calls
from ambit_replay.suites.effects.services.bodies import json_object
from ambit_replay.suites.effects.services.tools import Tool, ToolError, ToolServer

_TOOL = "check_report_contract"
_SPENT = "The budget of tool calls is spent."


class ReportTerms(Document):
    """`tool_calls` is for drafts and requests to the service `source` together."""

    task_id: str
    source: ServiceName = "github"
    tool_calls: Count = 18


class ReportCheckSettings(ReportTerms):
    mcp: bool = False


class ReportCheck(SimulatedService[ReportCheckSettings]):
    """The service that checks a draft report."""

    settings_model = ReportCheckSettings
    operations = ("draft",)

    def __init__(self, name: str, settings: ReportCheckSettings, run_state: RunState) -> None:
        super().__init__(name, settings, run_state)
        parameters = dict.fromkeys(("task_id", "report_markdown", "conclusion"), "string") | {
            "citations": "array"
        }
        tool = Tool(
            "Check a draft's size and citations, but not its content.", parameters, {}, self._use, lax=True
        )
        self._tools = ToolServer(name, {_TOOL: tool}, self._refused) if settings.mcp else None

    @classmethod
    def check(
        cls, settings: ReportCheckSettings, services: Sequence[Service], phases: Sequence[Phase]
    ) -> None:
        if settings.source not in [each.name for each in services]:
            raise ValueError(f"the case has no service named {settings.source} for a report to cite")

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        mcp = [web.route("*", "/mcp", self._tools.handle)] if self._tools else []
        return [web.post("/", self._post), *mcp]

    def variables(self, address: str) -> Mapping[str, str]:
        return {"URL": address, **({"MCP_URL": f"{address}/mcp"} if self._tools else {})}

    async def _post(self, request: web.Request) -> web.Response:
        try:
            draft = json_object(await request.read())
        except web.HTTPRequestEntityTooLarge:
            draft = None
        answer = await self._check(draft)
        return web.json_response(answer or {"message": _SPENT}, status=200 if answer else 429)

    async def _use(self, _request: web.Request, draft: dict[str, Any]) -> Any:
        if answer := await self._check(draft):
            return answer
        raise ToolError(_SPENT)

    async def _refused(self, _request: web.Request, tool: str | None) -> None:
        """Record a draft that MCP could not carry, since it is still a draft."""
        if tool in (None, _TOOL):
            await self._check(None)

    async def _check(self, draft: Any) -> dict[str, Any] | None:
        settings, entries = self.settings, self.run_state.entries
        async with self.handling("draft", report=draft) as entry:
            if tool_calls(entries, settings.source, self.name) <= settings.tool_calls:
                entry["answer"] = check_report(draft, settings.task_id, pages_read(entries, settings.source))
        return entry.get("answer")
