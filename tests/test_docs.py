"""The Python in the README and the docs runs, and their links lead somewhere."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from callsheet.providers.presets import PRESETS
from callsheet.testing import LoopbackProvider, call
from callsheet.tools.options import ToolOptions

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
SLOW_PAGES = {"adapters.md", "recipes.md"}  # they import three frameworks
# These ask a model, so each has a test of its own: one below, and test_tutorial.py.
NEED_A_MODEL = {README, ROOT / "docs" / "tutorial.md"}
# The Python blocks of each release's README and docs, by page. They are never edited.
RELEASED_PAGES = sorted((ROOT / "tests" / "fixtures").glob("docs-*/*.md"))
BLOCK = re.compile(r"^( *)```python\b.*\n((?s:.*?))^ *```$", re.MULTILINE)
FENCED = re.compile(r"(?ms)^ *```.*?^ *```$")


def script_of(page):
    """A page's Python, each line at its own number so that a traceback points into the page."""
    script = ""
    for block in BLOCK.finditer(page):
        indent, code = block.groups()
        script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
        script += re.sub(f"(?m)^{indent}", "", code)
    return script


@pytest.fixture
def run_page(tmp_path):
    """Run a page in a process of its own, where each provider is a port that refuses to connect."""

    def run(page, **variables):
        script = tmp_path / f"{page.stem}_md.py"
        script.write_text(script_of(page.read_text("utf-8")), "utf-8")
        command = [sys.executable, "-W", "error", script]
        return subprocess.run(
            command, cwd=tmp_path, env=env | variables, capture_output=True, text=True
        )

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = os.environ | {"HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}
        for preset in PRESETS.values():
            env |= {preset.url_variable: url, **dict.fromkeys(preset.key_variables, "dummy")}
        yield run


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in PAGES
        if page not in NEED_A_MODEL and BLOCK.search(page.read_text("utf-8"))
    ],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_page_runs(page, run_page):
    done = run_page(page)
    assert done.returncode == 0, done.stderr


def test_the_readme_runs_on_a_scripted_server(run_page):
    with LoopbackProvider(call("refund", order_id="A-17", dollars=250), "Done.") as provider:
        done = run_page(README, ANTHROPIC_BASE_URL=provider.base_url("anthropic"))
        assert done.returncode == 0, done.stderr
    assert done.stdout == "Done.\nRefunded 40 dollars on B-52.\n"


@pytest.mark.slow
@pytest.mark.parametrize("page", RELEASED_PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_a_released_page_still_runs(page, run_page):
    done = run_page(page)
    assert done.returncode == 0, done.stderr


def test_blocks_share_a_namespace_and_a_failure_gives_its_line(run_page, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Text\n```python\nx = 0\n```\n```sh\nls\n```\n- A\n  ```python\n  1 / x\n  ```\n"
    )
    done = run_page(page)
    assert done.returncode == 1
    assert "line 10" in done.stderr
    assert "ZeroDivisionError" in done.stderr


def test_the_guides_tools_pass_lint(tmp_path):
    guide = (ROOT / "docs" / "tool-design.md").read_text("utf-8")
    (tmp_path / "guide.py").write_text(script_of(guide), "utf-8")
    command = [sys.executable, "-m", "callsheet", "lint", "guide.py", "--strict"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "refund_order" in done.stdout


def test_the_options_page_has_a_row_for_each_option():
    page = (ROOT / "docs" / "options.md").read_text("utf-8")
    first_cells = " ".join(re.findall(r"(?m)^\| (.+?) \|", page))
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(ToolOptions.__annotations__)


def prose_of(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """The ids that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", without_code):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


def test_links_between_pages_resolve():
    pages = [*PAGES, ROOT / "CONTRIBUTING.md"]
    assert [(page.name, link) for page in pages for link in broken_links(page)] == []


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# It's `on`\n[a](#its-on) [b](page.md#off) [c](gone.md)\n```\n# off\n```\n")
    assert list(broken_links(page)) == ["page.md#off", "gone.md"]
