"""The docs' commands are run, and their links followed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def test_the_first_case_works_as_written(author, tmp_path):
    commands = re.findall(r"(?m)^\$ (.*)", (PROJECT / "docs/first-case.md").read_text())
    assert len(commands) > 8
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "\n".join(commands)],
        cwd=tmp_path,
        env={**os.environ, "PATH": search_path, "AMBIT_REPLAY_HOME": str(author.home)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The verdicts were rechecked" in done.stdout


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_every_page_is_listed(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
