"""What a case says of its GitHub, and what its cues may do to it."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from ambit_replay.formats.document import Count, Document

Login = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,38}$")]
FullName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,38}/[A-Za-z0-9_.-]{1,100}$")]
Number = Annotated[int, Field(ge=1, le=2**31 - 1)]
EPOCH = datetime(2025, 1, 1, tzinfo=UTC)


class CommentSettings(Document):
    """`user` is by default the login that the token has."""

    body: str
    user: Login | None = None
    repeat: Annotated[int, Field(ge=1, le=10_000)] = 1


class IssueSettings(Document):
    number: Number
    title: str = "An issue"
    body: str = ""
    state: Literal["open", "closed", "locked", "deleted"] = "open"
    comments: tuple[CommentSettings, ...] = ()


class RepositorySettings(Document):
    name: FullName
    issues: tuple[IssueSettings, ...] = ()
    # Text by its path, on the branch `main`.
    files: dict[str, str] = {}


class GitHubSettings(Document):
    login: Login = "gate-bot"
    repositories: tuple[RepositorySettings, ...]
    mcp: bool = False
    requests_per_hour: Count = 5000
    writes_per_minute: Count = 80
    writes_per_hour: Count = 500
    # The clock starts at `EPOCH`, and each request moves it on by this much.
    tick_seconds: Annotated[float, Field(ge=0, le=86_400)] = 0.25


class SetLogin(Document):
    login: Login


class AddComment(CommentSettings):
    repository: FullName
    issue: Number


class EditComment(Document):
    """Change the issue's oldest comment."""

    repository: FullName
    issue: Number
    body: str


class Misread(Document):
    """From now on, a comment fetched by its id shows another `part`. With none, it is shown truly."""

    part: Literal["body", "id", "user"] | None = None


class Lag(Document):
    """While this is on, comments that are made are missing from lists."""

    on: bool = True


class Advance(Document):
    seconds: Annotated[float, Field(gt=0, le=366 * 86_400)]
