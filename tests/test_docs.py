"""The examples in the docs work, and their links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
GUIDES = sorted(ROOT.glob("docs/*.md"))
MANUAL = [*GUIDES, *sorted(ROOT.glob("docs/reference/*.md"))]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *MANUAL]
BLOCKS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
    )
]
# A guide has this comment if its output holds timings, or depends on a library's arithmetic.
NUMBERS_VARY = "<!-- The numbers on this page depend on the machine. -->"


def name(page):
    return str(page.relative_to(ROOT))


def stable_lines(guide):
    """Return the guide's commands and output, without what differs between runs or machines."""
    text = "".join(re.findall(r"^```console\n(.*?)^```", guide, re.S | re.M))
    text = re.sub(r"^(Python|Sandbox) .*", r"\1", text, flags=re.M)
    text = re.sub(r"^(Spent.*, ).*", r"\1", text, flags=re.M)
    if NUMBERS_VARY in guide:
        text = re.sub(r"(Tune|Evidence|Noise|index) .*", r"\1", text)
        text = re.sub(r"(better|\d): [\d.]+\S lower.*", r"\1", text)  # what the pairs showed
        text = re.sub(r"^[-+ ]\w+ = .*\n", "", text, flags=re.M)  # tuned values in a diff
        text = re.sub(r"\d+(\.\d+)?", "N", text)
    return text.splitlines()


def without_code(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", without_code(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(folder, link):
    path, _, anchor = link.partition("#")
    return (folder / path).exists() and (not anchor or anchor in anchors(folder / path))


@pytest.mark.parametrize("code", BLOCKS)
def test_python_blocks_run(code, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", GUIDES, ids=name)
def test_a_guides_commands_print_what_it_shows(page, tmp_path):
    shown = page.read_text()
    printed = runpy.run_path(ROOT / "docs/record.py")["record"](shown, tmp_path)
    assert stable_lines(shown)
    assert stable_lines(printed) == stable_lines(shown), f"run: python docs/record.py {name(page)}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", without_code(page))
    links = [page.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if not exists(page.parent, link)] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_source_files_that_a_page_names_exist(page):
    paths = re.findall(r"(?<![\w/])(?:tests|benchmarks|src/kapso\w*)/[\w/]+\.py", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_generated_pages_are_current():
    for page, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert (ROOT / "docs/reference" / page).read_text() == text, "run: python docs/generate.py"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name(page) for page in MANUAL if name(page) not in readme] == []
