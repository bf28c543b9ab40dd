"""The manual's links lead somewhere, and its index and reference leave nothing out."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from stripe_inbox.cli import app
from tests.test_public_names import PUBLIC

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("examples/*/README.md")]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def headings(page):
    found = tokens(page)
    return [found[n + 1].content for n, each in enumerate(found) if each.type == "heading_open"]


def anchors(page):
    """As GitHub makes them."""
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings(page)}


def relative_links(page):
    """Each link or image as it is written, the file that it names, and its anchor."""
    for child in (child for token in tokens(page) for child in token.children or ()):
        link = child.attrs.get("href") or child.attrs.get("src")
        if link and not (url := urlsplit(link)).scheme:
            yield link, (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


def broken_links(page):
    return [
        link
        for link, file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def commands(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (f"{name} {each}" for each in commands(command))
        else:
            yield name


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_moved_page_or_a_renamed_heading_would_be_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Stripe's `op`\n[a](#stripes-op) [b](page.md#gone) ![c](gone.png)")
    assert broken_links(page) == ["page.md#gone", "gone.png"]


def test_the_index_lists_every_page():
    listed = {file for _, file, _ in relative_links(DOCS / "README.md")}
    assert set(DOCS.glob("*/*.md")) - listed == set()


def test_each_command_has_a_section_and_each_simulated_step_a_row():
    page = DOCS / "reference" / "commands.md"
    steps = re.findall(r"^\| `(simulate [\w-]+)", page.read_text(), re.MULTILINE)
    assert set(commands(get_command(app))) - {*headings(page), *steps} == set()


@pytest.mark.parametrize("module", PUBLIC)
def test_each_public_name_is_listed(module):
    page = (DOCS / "reference" / "public-names.md").read_text()
    assert [name for name in import_module(module).__all__ if f"`{name}`" not in page] == []
