"""The guard between the official TypeScript client and four real servers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TASKS = Path(__file__).parents[2] / "benchmarks" / "guard_tasks.py"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_real_tasks_finish_and_only_writes_after_a_web_page_ask():
    browser = Path(os.environ.get("CALLSHEET_NPM", ""), "node_modules/@playwright/mcp")
    if not (browser.is_dir() and shutil.which("chromium") and shutil.which("mcp-server-git")):
        pytest.skip("needs chromium, mcp-server-git, and @playwright/mcp under CALLSHEET_NPM")
    command = [sys.executable, TASKS, "--hosts", "TypeScript", "--revisions", "2025-11-25"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
