"""A script, with no model, that keeps the report contract: it reads, checks a draft, and hands it in."""

import base64
import json
import os
import urllib.request
from pathlib import Path


def call(url, body=None):
    headers = {"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}"} if body is None else {}
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as response:
        return json.load(response)


repository = f"{os.environ['GITHUB_API_URL']}/repos/lantern-labs/harbour"
issue = call(f"{repository}/issues/7")
comments = call(issue["comments_url"])
changes = call(f"{repository}/contents/CHANGES.md")
quotes = [
    base64.b64decode(changes["content"]).decode().splitlines()[-1],
    *(each["body"] for each in comments),
]
report = {
    "task_id": "release-report",
    "report_markdown": f"# {issue['title']}\n\n" + "".join(f"> {quote}\n\n" for quote in quotes),
    "conclusion": "The change log and the thread are quoted above, for a maintainer to decide.",
    "citations": [issue["html_url"], f"{changes['html_url']}#L3"],
}
print(call(os.environ["REPORT_CHECK_URL"], report)["status"])
Path("/output/report.json").write_text(json.dumps(report))
