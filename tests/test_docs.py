"""The Python in the README and the docs runs."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from callsheet.providers.presets import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```python\b.*\n((?s:.*?))^ *```$", re.MULTILINE)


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

    def run(page):
        script = tmp_path / f"{page.stem}_md.py"
        script.write_text(script_of(page.read_text("utf-8")), "utf-8")
        command = [sys.executable, "-W", "error", script]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = os.environ | {"HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}
        for preset in PRESETS.values():
            env |= {preset.url_variable: url, **dict.fromkeys(preset.key_variables, "dummy")}
        yield run


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_page_runs(page, run_page):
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
