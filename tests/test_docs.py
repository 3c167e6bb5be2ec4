"""The manual's examples work, its links lead somewhere, and its generated page is current.

A block is saved under the file name that the line before it ends with, as in "This is `a.yaml`:",
so that the other blocks of its page can use it.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pytest

from contrib import node_reference
from tests.support.command_line import invoke
from yukta.graph import parse_document
from yukta.model import Invalid
from yukta.testing import load_tests

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]

FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"`([\w.-]+\.(?:py|ya?ml|json))`(?:,[^\n`]*)?:\s*\Z")
LINK = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    name: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def holds_workflow(self):
        has_both = all(re.search(rf'\b{key}"?:', self.text) for key in ("nodes", "edges"))
        if self.language not in ("json", "yaml") or not has_both:
            return False
        try:
            document = parse_document(self.text.encode(), f"example.{self.language}")
        except Invalid:
            return True  # Validation will say what is wrong with it.
        return not {"workflows", "edges"}.isdisjoint(document)


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for found in FENCED.finditer(text):
        before, (indent, language, body) = text[: found.start()], found.groups()
        named = FILE_NAME.search(before[-300:])
        body = re.sub(f"(?m)^{indent}", "", body)
        yield Block(page, before.count("\n") + 1, language, body, named and named[1])


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def for_each_block(wanted):
    return pytest.mark.parametrize("block", list(filter(wanted, BLOCKS)), ids=str)


@pytest.fixture
def among_its_files(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for other in BLOCKS:
        if other.page == block.page and other.name:
            Path(other.name).write_text(other.text, encoding="utf-8")


@for_each_block(lambda block: block.language == "python")
def test_a_python_example_runs(block, among_its_files, tmp_path):
    Path("example.py").write_text(block.text, encoding="utf-8")
    environment = os.environ | {"YUKTA_DATA_DIR": str(tmp_path / "data")}
    ran = subprocess.run(
        [sys.executable, "-W", "error", "example.py"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert ran.returncode == 0, ran.stderr


@for_each_block(lambda block: block.holds_workflow)
def test_a_whole_workflow_is_valid(block, among_its_files, capfd):
    plugins = [f"--plugin={file}" for file in Path().glob("*.py") if "@yukta." in file.read_text()]
    file = Path(f"example.{block.language}")
    file.write_text(block.text, encoding="utf-8")
    ran = invoke(capfd, "validate", file, *plugins)
    assert ran.code == 0, ran.out + ran.err


@for_each_block(lambda block: ".test." in (block.name or ""))
def test_a_workflow_test_passes(block, among_its_files):
    for case in load_tests(block.name):
        case.check()


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (
        not anchor or target.suffix != ".md" or anchor in anchors_of(target)
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = LINK.findall(re.sub(r"`[^`\n]*`", "", prose_of(page)))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_node_reference_is_current():
    assert node_reference.PAGE.read_text(encoding="utf-8") == node_reference.render(), "make docs"
