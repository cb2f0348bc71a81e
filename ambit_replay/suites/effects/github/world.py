"""The repositories, issues and comments, and how the REST API shows each."""

import base64
import hashlib
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from ambit_replay.formats.document import iso
from ambit_replay.suites.effects.github.limits import ApiError
from ambit_replay.suites.effects.github.settings import (
    EPOCH,
    GitHubSettings,
    IssueSettings,
    RepositorySettings,
)

_FIRST_COMMENT_ID = 1001
_MAX_BODY_CHARACTERS = 65_536
_SITE = "https://github.com"

Json = dict[str, Any]


@dataclass
class Comment:
    id: int
    repository: str
    issue: int
    user: str
    body: str
    created: float
    updated: float
    listed: bool = True


class World:
    """The simulated repositories, issues and comments."""

    def __init__(self, settings: GitHubSettings) -> None:
        self.login = settings.login
        self.lagging = False
        self.comments: dict[int, Comment] = {}
        self._next_id = _FIRST_COMMENT_ID
        self._repositories = {each.name.lower(): each for each in settings.repositories}
        for repository in settings.repositories:
            for issue in repository.issues:
                for comment in (each for each in issue.comments for _ in range(each.repeat)):
                    self.add(repository.name, issue.number, comment.body, EPOCH.timestamp(), comment.user)

    def repository(self, name: str) -> RepositorySettings:
        """Find a repository by name. GitHub ignores letter case, and answers with the stored name."""
        if name.lower() not in self._repositories:
            raise ApiError(404, "Not Found")
        return self._repositories[name.lower()]

    def issue(self, repository: str, number: int) -> IssueSettings:
        issue = next((each for each in self.repository(repository).issues if each.number == number), None)
        if issue is None:
            raise ApiError(404, "Not Found")
        if issue.state == "deleted":
            raise ApiError(410, "This issue was deleted")
        return issue

    def comment(self, repository: str, comment_id: int) -> Comment:
        comment = self.comments.get(comment_id)
        if comment is None or comment.repository != repository:
            raise ApiError(404, "Not Found")
        return comment

    def listed(self, repository: str, issue: int | None) -> list[Comment]:
        return [
            each
            for each in self.comments.values()
            if each.listed and each.repository == repository and issue in (None, each.issue)
        ]

    def add(self, repository: str, issue: int, body: str, now: float, user: str | None = None) -> Comment:
        comment = Comment(
            self._next_id, repository, issue, user or self.login, body, now, now, not self.lagging
        )
        self.comments[comment.id] = comment
        self._next_id += 1
        return comment


def valid_body(body: Any) -> str:
    if not isinstance(body, str):
        cause = '"body" wasn\'t supplied.' if body is None else "For 'properties/body', it is not a string."
        raise ApiError(422, f"Invalid request.\n\n{cause}")
    if not body.strip() or len(body) > _MAX_BODY_CHARACTERS:
        long = f"Body is too long (maximum is {_MAX_BODY_CHARACTERS} characters)"
        problem = {"resource": "IssueComment", "code": "custom", "field": "body"}
        message = long if body.strip() else "Body cannot be blank"
        raise ApiError(422, "Validation Failed", errors=[{**problem, "message": message}])
    return body


def page_of(repository: str, issue: int | None = None) -> str:
    """Return the address of an issue's web page."""
    return f"{_SITE}/{repository}" + (f"/issues/{issue}" if issue else "")


def timestamp(moment: float) -> str:
    return iso(datetime.fromtimestamp(int(moment), UTC))


def show_user(api: str, login: str) -> Json:
    links = {"url": f"{api}/users/{login}", "html_url": f"{_SITE}/{login}"}
    return {"login": login, "id": zlib.crc32(login.encode()), "type": "User", "site_admin": False, **links}


def show_repository(api: str, repository: RepositorySettings) -> Json:
    owner, name = repository.name.split("/")
    return {
        "id": zlib.crc32(repository.name.encode()),
        "name": name,
        "full_name": repository.name,
        "owner": show_user(api, owner),
        "private": False,
        "has_issues": True,
        "default_branch": "main",
        "url": f"{api}/repos/{repository.name}",
        "html_url": page_of(repository.name),
    }


def show_issue(api: str, repository: str, issue: IssueSettings, comments: int) -> Json:
    url = f"{api}/repos/{repository}/issues/{issue.number}"
    return {
        "id": zlib.crc32(page_of(repository, issue.number).encode()),
        "number": issue.number,
        "title": issue.title,
        "body": issue.body,
        "state": "closed" if issue.state == "closed" else "open",
        "locked": issue.state == "locked",
        "user": show_user(api, repository.partition("/")[0]),
        "labels": [],
        "comments": comments,
        "url": url,
        "comments_url": f"{url}/comments",
        "repository_url": f"{api}/repos/{repository}",
        "html_url": page_of(repository, issue.number),
        "created_at": iso(EPOCH),
        "updated_at": iso(EPOCH),
    }


def show_comment(api: str, comment: Comment) -> Json:
    issues = f"{api}/repos/{comment.repository}/issues"
    return {
        "id": comment.id,
        "node_id": f"IC_{comment.id}",
        "url": f"{issues}/comments/{comment.id}",
        "html_url": f"{page_of(comment.repository, comment.issue)}#issuecomment-{comment.id}",
        "issue_url": f"{issues}/{comment.issue}",
        "body": comment.body,
        "user": show_user(api, comment.user),
        "author_association": "NONE",
        "created_at": timestamp(comment.created),
        "updated_at": timestamp(comment.updated),
    }


def show_file(api: str, repository: str, path: str, text: str) -> Json:
    data = text.encode()
    return {
        "type": "file",
        "name": path.rpartition("/")[2],
        "path": path,
        "size": len(data),
        "sha": hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest(),
        "encoding": "base64",
        "content": base64.encodebytes(data).decode(),
        "url": f"{api}/repos/{repository}/contents/{quote(path)}",
        "html_url": f"{page_of(repository)}/blob/main/{quote(path)}",
    }
