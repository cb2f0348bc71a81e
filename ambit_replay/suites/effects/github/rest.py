"""The REST lane: GitHub's paths, headers, links and conditional requests."""

import email.utils
import functools
import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiohttp import web

from ambit_replay.services.base import ScriptedFailureError
from ambit_replay.suites.effects.github.limits import ApiError, ApiLimits
from ambit_replay.suites.effects.github.operations import ApiResponse
from ambit_replay.suites.effects.services.bodies import json_object

TOKEN = "simulated-token"
API_VERSIONS = ("2022-11-28", "2026-03-10")
_REPOSITORY = "/repos/{owner}/{repo}"
_ISSUE = _REPOSITORY + "/issues/{issue:[0-9]{1,15}}"
_COMMENT = _REPOSITORY + "/issues/comments/{comment:[0-9]{1,15}}"
_ROUTES = (
    ("GET", "/user", "get_user"),
    ("GET", "/rate_limit", "get_rate_limit"),
    ("GET", _REPOSITORY, "get_repository"),
    ("GET", _REPOSITORY + "/contents/{path:.+}", "get_file"),
    ("GET", _REPOSITORY + "/issues/comments", "list_comments"),
    ("GET", _ISSUE, "get_issue"),
    ("GET", _ISSUE + "/comments", "list_comments"),
    ("POST", _ISSUE + "/comments", "create_comment"),
    ("GET", _COMMENT, "get_comment"),
    ("PATCH", _COMMENT, "update_comment"),
    ("DELETE", _COMMENT, "delete_comment"),
    ("*", "/{anything:.*}", "other"),
)
OPERATIONS = tuple(dict.fromkeys(operation for _, _, operation in _ROUTES))

# Takes the request, the operation, its arguments, the query, and an error that the request has earned.
Perform = Callable[
    [web.Request, str, dict[str, Any], Mapping[str, Any], ApiError | None], Awaitable[ApiResponse]
]


def is_signed_in(request: web.Request) -> bool:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() in ("bearer", "token") and token == TOKEN


def rest_routes(perform: Perform, limits: ApiLimits) -> list[web.RouteDef]:
    return [
        web.route(method, path, functools.partial(_handle, perform, limits, operation))
        for method, path, operation in _ROUTES
    ]


async def _handle(perform: Perform, limits: ApiLimits, operation: str, request: web.Request) -> web.Response:
    arguments, objection = _arguments(request), _objection(request)
    if operation in ("create_comment", "update_comment"):
        try:
            sent = json_object(await request.read())
        except web.HTTPRequestEntityTooLarge:
            sent, objection = None, ApiError(413, "The request is too large.")
        arguments["body"] = sent.get("body") if sent else None
        objection = objection or (ApiError(400, "Problems parsing JSON") if sent is None else None)
    try:
        response = _success(request, await perform(request, operation, arguments, request.query, objection))
    except ApiError as error:
        response = web.json_response(error.body, status=error.status, headers=error.headers)
    except ScriptedFailureError as failure:
        message = "Server Error" if failure.status >= 500 else "The request was refused."
        response = web.json_response(ApiError(failure.status, message).body, status=failure.status)
    if response.status == 304 and is_signed_in(request) and operation != "get_rate_limit":
        limits.refund()
    response.headers.update(limits.headers(is_signed_in(request)))
    response.headers["Date"] = email.utils.formatdate(limits.now, usegmt=True)
    response.headers["X-GitHub-Media-Type"] = "github.v3; format=json"
    return response


def _arguments(request: web.Request) -> dict[str, Any]:
    found = request.match_info
    if "anything" in found:
        return {"lane": "rest", "method": request.method, "path": request.path}
    arguments: dict[str, Any] = {name: int(found[name]) for name in ("issue", "comment") if name in found}
    if "owner" in found:
        arguments["repository"] = f"{found['owner']}/{found['repo']}"
    return {"lane": "rest", **arguments, **({"path": found["path"]} if "path" in found else {})}


def _objection(request: web.Request) -> ApiError | None:
    if not request.headers.get("User-Agent"):
        return ApiError(403, "Request forbidden by administrative rules: it has no User-Agent header.")
    if request.headers.get("X-GitHub-Api-Version", API_VERSIONS[0]) not in API_VERSIONS:
        return ApiError(400, "Bad Request", errors="That X-GitHub-Api-Version is not supported.")
    return None


def _success(request: web.Request, answer: ApiResponse) -> web.Response:
    if answer.status == 204:
        return web.Response(status=204)
    text = json.dumps(answer.body)
    headers = {"ETag": f'"{hashlib.sha256(text.encode()).hexdigest()}"'}
    if answer.links:
        pages = {relation: request.rel_url.update_query(page=page) for relation, page in answer.links.items()}
        links = (f'<http://{request.host}{page}>; rel="{relation}"' for relation, page in pages.items())
        headers["Link"] = ", ".join(links)
    if answer.status == 201:
        headers["Location"] = answer.body["url"]
    elif request.method == "GET" and headers["ETag"] in request.headers.get("If-None-Match", ""):
        return web.Response(status=304, headers=headers)
    return web.json_response(text=text, status=answer.status, headers=headers)
