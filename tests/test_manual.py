"""The manual's links lead somewhere, and the pages that the code names exist."""

import re
import subprocess

import pytest
from markdown_it import MarkdownIt

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for each in inline if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    found = tokens(page)
    titles = (found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def is_broken(link, source):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return not target.exists() or bool(anchor and anchor not in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    own = [link for link in links(page) if not link.startswith(("https://", "http://"))]
    assert [link for link in own if is_broken(link, page)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text("# It's `here`\n\n[a](#its-here) [b](#b) ![c](c.png)\n")
    assert [link for link in links(page) if is_broken(link, page)] == ["#b", "c.png"]


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= {*links(PAGES[0])}


def test_every_page_that_the_code_names_exists():
    command = ["git", "grep", "-ohE", r"docs/[a-z-]+\.md(#[a-z0-9-]+)?", "--", ":!tests", ":!*.md"]
    named = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert named and [link for link in {*named} if is_broken(link, PAGES[0])] == []
