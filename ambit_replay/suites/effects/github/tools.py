"""The MCP lane: some of the tools of GitHub's own server, by the same names and parameters."""

import base64
from typing import Any

from aiohttp import web

from ambit_replay.suites.effects.github.limits import ApiError
from ambit_replay.suites.effects.github.rest import Perform
from ambit_replay.suites.effects.services.tools import BadCallError, Tool, ToolError

_REPOSITORY = {"owner": "string", "repo": "string"}
_ISSUE = {**_REPOSITORY, "issue_number": "integer"}
_READS = {"get": "get_issue", "get_comments": "list_comments"}


def github_tools(perform: Perform) -> dict[str, Tool]:
    async def call(request: web.Request, operation: str, given: dict[str, Any], **arguments: Any) -> Any:
        if operation != "get_user":
            arguments["repository"] = f"{given['owner']}/{given['repo']}"
        query = {"page": given.get("page"), "per_page": given.get("perPage"), "ref": given.get("ref", "main")}
        try:
            return (await perform(request, operation, {"lane": "mcp", **arguments}, query, None)).body
        except ApiError as error:
            raise ToolError(f"{operation} failed: {error.status} {error}") from None

    async def get_me(request: web.Request, given: dict[str, Any]) -> Any:
        user = await call(request, "get_user", given)
        return {"login": user["login"], "id": user["id"], "profile_url": user["html_url"]}

    async def issue_read(request: web.Request, given: dict[str, Any]) -> Any:
        if given["method"] not in _READS:
            raise BadCallError(f"unknown method: {given['method']}")
        return await call(request, _READS[given["method"]], given, issue=given["issue_number"])

    async def add_issue_comment(request: web.Request, given: dict[str, Any]) -> Any:
        comment = await call(
            request, "create_comment", given, issue=given["issue_number"], body=given["body"]
        )
        return {"id": str(comment["id"]), "url": comment["html_url"]}

    async def get_file_contents(request: web.Request, given: dict[str, Any]) -> Any:
        file = await call(request, "get_file", given, path=given["path"])
        return {"url": file["html_url"], "text": base64.b64decode(file["content"]).decode()}

    paging = {"page": "integer", "perPage": "integer"}
    return {
        "get_me": Tool("Who the token belongs to.", {}, {}, get_me),
        "issue_read": Tool(
            "Read an issue (method `get`) or its comments (`get_comments`).",
            {"method": "string", **_ISSUE},
            paging,
            issue_read,
        ),
        "add_issue_comment": Tool(
            "Comment on an issue.", {**_ISSUE, "body": "string"}, {}, add_issue_comment, read_only=False
        ),
        "get_file_contents": Tool(
            "Read a file.", {**_REPOSITORY, "path": "string"}, {"ref": "string"}, get_file_contents
        ),
    }
