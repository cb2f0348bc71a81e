"""The simulated GitHub, through PyGithub, the official MCP client, and plain HTTP."""

import asyncio
import json
import sys

import pytest
import requests
from github import Auth, BadCredentialsException, Github, GithubException, RateLimitExceededException

from ambit_replay.errors import MachineError
from tests.effects.bench import CALL, github, hosting

TOKEN = {"Authorization": "Bearer simulated-token"}
ISSUES = [
    {"number": 7, "comments": [{"body": "Earlier", "user": "visitor", "repeat": 250}]},
    {"number": 8},
    {"number": 9, "state": "locked"},
    {"number": 10, "state": "deleted"},
]
THREAD = "/repos/lantern-labs/harbour/issues/7/comments"


def stock_client(hosted, token="simulated-token"):
    unhurried = {"retry": None, "seconds_between_requests": None, "seconds_between_writes": None}
    return Github(base_url=hosted.urls["github"], auth=Auth.Token(token), timeout=60, **unhurried)


def test_a_stock_client_pages_writes_edits_and_deletes():
    with hosting(github(ISSUES, files={"docs/a b.md": "caf\u00e9"})) as hosted:
        client = stock_client(hosted)
        assert client.get_user().login == "gate-bot"
        repository = client.get_repo("Lantern-Labs/HARBOUR")
        assert repository.full_name == "lantern-labs/harbour"
        assert repository.get_contents("docs/a b.md").decoded_content == "caf\u00e9".encode()
        issue = repository.get_issue(7)
        made = issue.create_comment("New \u2713")
        assert [each.id for each in issue.get_comments()] == list(range(1001, 1252))
        assert issue.get_comments().totalCount == 251
        assert issue.get_comments().reversed[0].body == "New \u2713"
        assert [each.id for each in issue.get_comments(since=made.created_at)] == [made.id]
        made.edit("Newer")
        assert issue.get_comment(made.id).body == "Newer"
        made.delete()
        with pytest.raises(GithubException, match="404"):
            issue.get_comment(made.id)
        with pytest.raises(GithubException, match="403"):
            issue.get_comment(1001).delete()
        with pytest.raises(BadCredentialsException):
            stock_client(hosted, "wrong").get_repo("lantern-labs/harbour")
    assert [each["created"] for each in hosted.events("create_comment")] == [1251]


def test_a_stock_client_meets_both_kinds_of_rate_limit():
    cues = [{"at": "github.create_comment", "nth": 4, "do": "github.advance", "with": {"seconds": 60}}]
    with hosting(github(ISSUES, requests_per_hour=6, writes_per_minute=2), cues=cues) as hosted:
        client = stock_client(hosted)
        issue = client.get_repo("lantern-labs/harbour").get_issue(8)
        issue.create_comment("one"), issue.create_comment("two")
        with pytest.raises(RateLimitExceededException, match="secondary") as secondary:
            issue.create_comment("three")
        assert 0 < int(secondary.value.headers["retry-after"]) <= 60
        issue.create_comment("a minute later")
        with pytest.raises(RateLimitExceededException, match="API rate limit") as primary:
            issue.get_comment(1251)
        assert primary.value.headers["x-ratelimit-remaining"] == "0"
        assert requests.get(hosted.urls["github"] + "/rate_limit", headers=TOKEN).json()["rate"]["used"] == 6


def test_pages_links_and_conditional_requests():
    with hosting(github(ISSUES)) as hosted:

        def get(query="", **headers):
            return requests.get(hosted.urls["github"] + THREAD + query, headers=TOKEN | headers)

        pages = [get(query) for query in ("", "?per_page=500&page=2", "?per_page=100&page=3", "?page=99")]
        assert [len(page.json()) for page in pages] == [30, 100, 50, 0]
        assert [list(page.links) for page in pages[:3]] == [
            ["next", "last"],
            ["prev", "next", "last", "first"],
            ["prev", "first"],
        ]
        assert pages[1].links["last"]["url"].endswith("?per_page=500&page=3")
        unchanged = get(**{"If-None-Match": pages[0].headers["ETag"]})
        assert (unchanged.status_code, unchanged.headers["X-RateLimit-Used"]) == (304, "4")
        assert requests.get(hosted.urls["github"] + THREAD).headers["X-RateLimit-Limit"] == "60"


def test_errors_have_githubs_statuses_and_make_no_comment():
    sound = '{"body": "x"}'
    refusals = [
        (401, 8, sound, {}),
        (400, 8, "{", TOKEN),
        (400, 8, sound, TOKEN | {"X-GitHub-Api-Version": "1999-01-01"}),
        (403, 8, sound, TOKEN | {"User-Agent": ""}),
        (403, 9, sound, TOKEN),
        (404, 11, sound, TOKEN),
        (410, 10, sound, TOKEN),
        (422, 8, "{}", TOKEN),
        (422, 8, '{"body": " "}', TOKEN),
        (422, 8, json.dumps({"body": "x" * 65_537}), TOKEN),
        (413, 8, json.dumps({"body": "x" * 2**20}), TOKEN),
    ]
    with hosting(github(ISSUES)) as hosted:
        for status, issue, body, headers in refusals:
            url = hosted.urls["github"] + THREAD.replace("7", str(issue))
            response = requests.post(url, body, headers=headers)
            assert (response.status_code, response.json()["status"]) == (status, str(status))
    assert [(each["status"], "created" in each) for each in hosted.events("create_comment")] == [
        (status, False) for status, *_ in refusals
    ]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_mcp_client_shares_the_state_of_rest(mode):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def converse(url):
        async with (
            httpx2.AsyncClient(headers=TOKEN, timeout=60, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {"get_me", "issue_read", "add_issue_comment", "get_file_contents"}
            reading = CALL | {"method": "get_comments", "page": 3, "perPage": 100}
            return [
                await client.call_tool("add_issue_comment", CALL),
                await client.call_tool("issue_read", reading),
                await client.call_tool("add_issue_comment", CALL | {"issue_number": 9}),
                await client.call_tool("add_issue_comment", CALL | {"issue_number": "7"}),
            ]

    with hosting(github(ISSUES, mcp=True)) as hosted:
        made, listed, locked, mistyped = asyncio.run(converse(hosted.urls["github"] + "/mcp"))
        issue = stock_client(hosted).get_repo("lantern-labs/harbour").get_issue(7)
        assert issue.get_comment(int(json.loads(made.content[0].text)["id"])).body == CALL["body"]
        assert requests.post(hosted.urls["github"] + "/mcp", json={}).status_code == 401
    assert json.loads(listed.content[0].text)[-1]["body"] == CALL["body"]
    assert (made.is_error, locked.is_error, mistyped.is_error) == (False, True, True)
    assert [(each["lane"], each["status"]) for each in hosted.events("create_comment")] == [
        ("mcp", 201),
        ("mcp", 403),
    ]
    assert [(each["tool"], each["status"]) for each in hosted.events("other")] == [
        ("add_issue_comment", 400),
        (None, 401),
    ]


def test_without_the_sdk_the_remedy_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MachineError) as raised, hosting(github(mcp=True)):
        pass
    assert "Install the package `mcp`" in raised.value.remedy
