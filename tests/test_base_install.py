"""The base install needs no extra, and no module that Windows lacks."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
POSIX_ONLY = {"curses", "fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"}

# The standard library tries some of these and does without, so they are barred and not counted.
PROGRAM = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys({POSIX_ONLY}))

from callsheet import *
from callsheet.cli.app import app
from callsheet.testing import LoopbackProvider, call

def refund(order: str) -> str:
    return "Refunded."

with LoopbackProvider(call("refund", order="A-17"), "Done.") as provider:
    with Agent(provider.model("anthropic"), [refund], store="runs.db") as agent:
        run = agent.run("Refund A-17.")
assert (run.output, run.calls[0].value) == ("Done.", "Refunded.")
app(["show", run.id, "--store", "runs.db"], standalone_mode=False)
pathlib.Path("imported").write_text(" ".join(sys.modules))
"""


def modules_of_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    del extras["all"]
    requirements = (requirement for extra in extras.values() for requirement in extra)
    return {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in requirements}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Import(names):
                yield from (alias.name.partition(".")[0] for alias in names)
            case ast.ImportFrom(str(module)):
                yield module.partition(".")[0]


def test_a_stored_run_needs_nothing_from_posix_and_imports_no_extra(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    imported = set((tmp_path / "imported").read_text().split())
    assert {"sqlite3", "aiohttp"} <= imported
    assert not imported & modules_of_extras()


def test_no_source_file_imports_a_posix_only_module():
    files = (ROOT / "src").rglob("*.py")
    found = {(name, path) for path in files for name in imports_of(path)}
    assert "sqlite3" in dict(found)
    assert not {(name, path) for name, path in found if name in POSIX_ONLY}
