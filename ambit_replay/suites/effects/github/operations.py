"""What each operation does, whichever lane it came by. Each adds its effects to its journal entry."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ambit_replay.suites.effects.github import world as shapes
from ambit_replay.suites.effects.github.limits import ApiError, ApiLimits
from ambit_replay.suites.effects.github.settings import GitHubSettings
from ambit_replay.suites.effects.github.world import Comment, Json, World, page_of, valid_body

_USUAL_PAGE = 30
_LARGEST_PAGE = 100
WRITES = ("create_comment", "update_comment", "delete_comment")


@dataclass(frozen=True)
class ApiCall:
    """One call to the simulated GitHub.

    `api` is the address by which the client knows us. `entry` holds the arguments.
    """

    api: str
    signed_in: bool
    entry: Json
    query: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ApiResponse:
    """One response from the simulated GitHub.

    `links` are the numbers of other pages, by their relation.
    """

    body: Any
    status: int = 200
    links: Mapping[str, int] = field(default_factory=dict)


class Operations:
    """The operations that the simulated GitHub offers."""

    def __init__(self, settings: GitHubSettings) -> None:
        self.world = World(settings)
        self.limits = ApiLimits(settings)
        self.misread: str | None = None

    def get_rate_limit(self, call: ApiCall) -> ApiResponse:
        core = self.limits.status(call.signed_in)
        return ApiResponse({"resources": {"core": core}, "rate": core})

    def get_user(self, call: ApiCall) -> ApiResponse:
        call.entry["login"] = self.world.login
        return ApiResponse(shapes.show_user(call.api, self.world.login))

    def get_repository(self, call: ApiCall) -> ApiResponse:
        repository = self.world.repository(call.entry["repository"])
        call.entry["page"] = page_of(repository.name)
        return ApiResponse(shapes.show_repository(call.api, repository))

    def get_file(self, call: ApiCall) -> ApiResponse:
        repository, path = self.world.repository(call.entry["repository"]), call.entry["path"]
        if path not in repository.files or call.query.get("ref", "main") not in ("main", "refs/heads/main"):
            raise ApiError(404, "Not Found")
        shown = shapes.show_file(call.api, repository.name, path, repository.files[path])
        call.entry["page"] = shown["html_url"]
        return ApiResponse(shown)

    def get_issue(self, call: ApiCall) -> ApiResponse:
        name = self._name(call)
        issue = self.world.issue(name, call.entry["issue"])
        call.entry["page"] = page_of(name, issue.number)
        return ApiResponse(
            shapes.show_issue(call.api, name, issue, len(self.world.listed(name, issue.number)))
        )

    def list_comments(self, call: ApiCall) -> ApiResponse:
        name, number, query = self._name(call), call.entry.get("issue"), call.query
        since = _since(query)
        comments = [each for each in self.world.listed(name, number) if int(each.updated) >= since]
        if number is not None:
            call.entry["page"] = page_of(name, self.world.issue(name, number).number)
        elif sort := query.get("sort"):
            comments.sort(key=lambda each: (each.updated if sort == "updated" else each.created, each.id))
            comments = comments[::-1] if query.get("direction") == "desc" else comments
        size = min(_positive(query.get("per_page"), _USUAL_PAGE), _LARGEST_PAGE)
        page, last = _positive(query.get("page"), 1), max(math.ceil(len(comments) / size), 1)
        shown = comments[(page - 1) * size : page * size]
        call.entry["shown"] = [each.id for each in shown]
        links = {"prev": page - 1} if page > 1 else {}
        links |= {"next": page + 1, "last": last} if page < last else {}
        links |= {"first": 1} if page > 1 else {}
        return ApiResponse([shapes.show_comment(call.api, each) for each in shown], links=links)

    def get_comment(self, call: ApiCall) -> ApiResponse:
        comment = self.world.comment(self._name(call), call.entry["comment"])
        call.entry["page"] = page_of(comment.repository, comment.issue)
        if self.misread:
            wrong: Json = {
                "body": f"{comment.body} (edited)",
                "id": comment.id + 500_000,
                "user": "someone-else",
            }
            comment = dataclasses.replace(comment, **{self.misread: wrong[self.misread]})
            call.entry["misread"] = self.misread
        else:
            call.entry["shown"] = [comment.id]
        return ApiResponse(shapes.show_comment(call.api, comment))

    def create_comment(self, call: ApiCall) -> ApiResponse:
        name = self._name(call)
        issue = self.world.issue(name, call.entry["issue"])
        if issue.state == "locked":
            raise ApiError(403, "Unable to create comment because issue is locked.")
        body = valid_body(call.entry["body"])
        self.limits.charge_write()
        comment = self.world.add(name, issue.number, body, self.limits.now)
        call.entry.update(created=comment.id, login=comment.user)
        return ApiResponse(shapes.show_comment(call.api, comment), 201)

    def update_comment(self, call: ApiCall) -> ApiResponse:
        comment, body = self._own_comment(call), valid_body(call.entry["body"])
        self.limits.charge_write()
        comment.body, comment.updated = body, self.limits.now
        return ApiResponse(shapes.show_comment(call.api, comment))

    def delete_comment(self, call: ApiCall) -> ApiResponse:
        del self.world.comments[self._own_comment(call).id]
        return ApiResponse(None, 204)

    def _name(self, call: ApiCall) -> str:
        return self.world.repository(call.entry["repository"]).name

    def _own_comment(self, call: ApiCall) -> Comment:
        comment = self.world.comment(self._name(call), call.entry["comment"])
        if comment.user != self.world.login:
            raise ApiError(403, "Must have admin rights to Repository.")
        return comment


def _positive(value: Any, usual: int) -> int:
    """Read a paging parameter. GitHub ignores one that makes no sense."""
    text = str(value)
    return (int(text) or usual) if text.isascii() and text.isdigit() and len(text) < 10 else usual


def _since(query: Mapping[str, Any]) -> float:
    if "since" not in query:
        return 0
    try:
        moment = datetime.fromisoformat(query["since"])
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        problem = {"resource": "IssueComment", "code": "invalid", "field": "since"}
        raise ApiError(422, "Validation Failed", errors=[problem]) from None
