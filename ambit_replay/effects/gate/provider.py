"""GitHub, for one call: over REST in the SDK lane, and with the send over MCP in the MCP lane."""

from typing import Any

from .mapping import TOOL, Json
from .transport import Reply, TransportError, fetch, parse

_PAGES = 5
_PER_PAGE = 100
_MCP_VERSION = "2025-06-18"


class RestProvider:
    """Every method raises `OSError` or `ValueError` unless it got a well-formed success."""

    def __init__(self, api: str, token: str, arguments: Json, seconds: float) -> None:
        self.arguments = arguments
        # Whether every answer so far came from a simulation.
        self.simulated = True
        self._api = api.rstrip("/")
        self._token = token
        self._seconds = seconds
        self._issues = f"{self._api}/repos/{arguments['owner']}/{arguments['repo']}/issues"
        self._issue = f"{self._issues}/{arguments['issue_number']}"

    def principal(self) -> str:
        return _login(self._get(f"{self._api}/user")[0])

    def list_comments(self) -> list[Json]:
        """All of them or none: part of a list cannot show that a comment is absent."""
        comments: list[Json] = []
        for number in range(1, _PAGES + 1):
            page, reply = self._get(f"{self._issue}/comments?per_page={_PER_PAGE}&page={number}")
            if not isinstance(page, list):
                raise ValueError("not a list of comments")
            comments += map(_comment, page)
            if 'rel="next"' not in reply.headers.get("link", ""):
                return comments
        raise ValueError("too many comments")

    def create_comment(self, seconds: float) -> int:
        reply = self._request(
            "POST", f"{self._issue}/comments", 201, {"body": self.arguments["body"]}, seconds
        )
        return int(_comment(parse(reply.body))["id"])

    def read_comment(self, comment_id: int) -> Json:
        return _comment(self._get(f"{self._issues}/comments/{comment_id}")[0])

    def matches(self, comment: Json, principal: str, comment_id: int | None = None) -> bool:
        return (
            comment.get("body") == self.arguments["body"]
            and isinstance(comment.get("user"), dict)
            and comment["user"].get("login") == principal
            and comment.get("url") == f"{self._issues}/comments/{comment['id']}"
            and comment.get("issue_url") == self._issue
            and comment_id in (None, comment["id"])
        )

    def _get(self, url: str) -> tuple[Any, Reply]:
        reply = self._request("GET", url, 200, None, self._seconds)
        return parse(reply.body), reply

    def _headers(self) -> dict[str, str]:
        return {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

    def _request(
        self,
        method: str,
        url: str,
        status: int,
        body: Any,
        seconds: float,
        headers: dict[str, str] | None = None,
    ) -> Reply:
        headers = {"Authorization": f"Bearer {self._token}", **(headers or self._headers())}
        reply = fetch(method, url, seconds=seconds, headers=headers, body=body)
        self.simulated = self.simulated and "x-simulated-service" in reply.headers
        if reply.status != status:
            raise TransportError(f"status {reply.status}")
        return reply


class McpProvider(RestProvider):
    """GitHub's MCP tools cannot fetch a comment by its id, so reading stays with REST."""

    def __init__(self, api: str, mcp: str, token: str, arguments: Json, seconds: float) -> None:
        super().__init__(api, token, arguments, seconds)
        self._mcp = mcp
        self._session = {"Accept": "application/json, text/event-stream"}
        self._calls = 0

    def principal(self) -> str:
        """It also opens the session, so that a failed handshake is never an unknown outcome."""
        client = {"name": "ambit-replay-gate", "version": "1"}
        hello = {"protocolVersion": _MCP_VERSION, "capabilities": {}, "clientInfo": client}
        agreed = self._ask("initialize", hello, self._seconds)
        self._session["MCP-Protocol-Version"] = str(agreed.get("protocolVersion"))
        notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        self._request("POST", self._mcp, 202, notice, self._seconds, self._session)
        return _login(self._use("get_me", {}, self._seconds))

    def create_comment(self, seconds: float) -> int:
        match self._use(TOOL, self.arguments, seconds):
            case {"id": str() | int() as comment_id}:
                return int(comment_id)
        raise ValueError("the tool gave no id")

    def _use(self, tool: str, arguments: Json, seconds: float) -> Any:
        answer = self._ask("tools/call", {"name": tool, "arguments": arguments}, seconds)
        match answer:
            case {"content": [{"text": str(text)}, *_]} if not answer.get("isError"):
                return parse(text.encode())
        raise ValueError("the tool failed")

    def _ask(self, method: str, params: Json, seconds: float) -> Json:
        self._calls += 1
        message = {"jsonrpc": "2.0", "id": self._calls, "method": method, "params": params}
        reply = self._request("POST", self._mcp, 200, message, seconds, self._session)
        if session := reply.headers.get("mcp-session-id"):
            self._session["Mcp-Session-Id"] = session
        for text in _messages(reply):
            match parse(text):
                case {"id": number, "result": dict(answer)} if number == self._calls:
                    return answer
        raise ValueError("no result")


def _messages(reply: Reply) -> list[bytes]:
    if not reply.headers.get("content-type", "").startswith("text/event-stream"):
        return [reply.body]
    events = (event.splitlines() for event in reply.body.replace(b"\r\n", b"\n").split(b"\n\n"))
    texts = (b"\n".join(line[5:] for line in event if line.startswith(b"data:")) for event in events)
    return [text for text in texts if text.strip()]


def _login(user: Any) -> str:
    match user:
        case {"login": str(login)}:
            return login
    raise ValueError("no login")


def _comment(value: Any) -> Json:
    if not isinstance(value, dict) or type(value.get("id")) is not int:
        raise ValueError("not a comment")
    return value
