"""Mutation testing, with mutmut, of the code that holds the guarantees.

It works on a copy of the repository, prints each mutant that the tests let pass and the figures for
each file, and fails if fewer than 95% are killed.
"""

import argparse
import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
REQUIRED = 0.95

# Each file is judged by its own tests alone, which is both quicker and stricter.
TARGETS = {
    "gate": ("src/callsheet/runtime/calls/gate.py", "tests/runtime/test_gate.py"),
    "calls": ("src/callsheet/journal/calls.py", "tests/journal/test_call_states.py"),
    "once": ("src/callsheet/runtime/calls/once.py", "tests/runtime/test_once.py"),
    "leases": ("src/callsheet/journal/leases.py", "tests/journal/test_leases.py"),
}

# Forking from a server, as a plain fork would lose the threads that the first test run started.
CONFIG = """
[tool.mutmut]
source_paths = ["src"]
only_mutate = ["{source}"]
pytest_add_cli_args_test_selection = ["{tests}"]
pytest_add_cli_args = [
    "-p", "pytest_asyncio.plugin", "-p", "pytest_timeout", "-p", "no:cacheprovider",
    "--timeout=3", "--timeout-method=thread", "--assert=plain", "--tb=no",
    "-p", "no:unraisableexception",  # mutmut leaves a file open, which would fail every run
]
process_isolation = "forkserver"
timeout_multiplier = 2.0
timeout_constant = 3.0
use_git_change_detection = false
"""

# Exit codes. A mutant that makes a test hang is killed by the test's timeout, or else by mutmut's.
FAILED, TIMED_OUT = {1}, {-24, 24, 36, 152, 255}

SHOW = """
import sys
from mutmut.mutation.diff_apply import get_diff_for_mutant
for name in sys.argv[1:]:
    lines = get_diff_for_mutant(name).splitlines()[2:]
    print(name, *(line for line in lines if line.startswith(("+", "-"))), sep="\\n")
"""


def expose_properties(source: str) -> str:
    """mutmut skips decorated functions, so each property's body moves to a plain method."""
    module = ast.parse(source)
    for owner in [node for node in module.body if isinstance(node, ast.ClassDef)]:
        for method in [node for node in owner.body if isinstance(node, ast.FunctionDef)]:
            if [ast.unparse(each) for each in method.decorator_list] == ["property"]:
                name = method.name
                method.name, method.decorator_list = f"get_{name}", []
                owner.body += ast.parse(f"{name} = property(lambda self: self.get_{name}())").body
    return ast.unparse(module)


def mutate(source: str, tests: str, folder: Path, jobs: int) -> Counter[str]:
    """Try every mutant of one file, print those that were not killed, and count the verdicts."""
    left_out = shutil.ignore_patterns("__pycache__", "fixtures")
    for name in ("src", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=left_out)
    project = (ROOT / "pyproject.toml").read_text()
    (folder / "pyproject.toml").write_text(project + CONFIG.format(source=source, tests=tests))
    (folder / source).write_text(expose_properties((ROOT / source).read_text()))

    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env.pop("PYTHONPATH", None)
    env["PYTEST_DEBUG_TEMPROOT"] = str(folder)
    command = [sys.executable, "-m", "mutmut", "run", "--max-children", str(jobs)]
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(f"mutmut failed on {source}:\n{ran.stdout[-3000:]}{ran.stderr[-3000:]}")

    codes = json.loads((folder / "mutants" / f"{source}.meta").read_text())["exit_code_by_key"]
    verdicts = {
        name: "killed" if code in FAILED else "timed out" if code in TIMED_OUT else "survived"
        for name, code in codes.items()
    }
    survivors = [name for name, verdict in verdicts.items() if verdict == "survived"]
    subprocess.run([sys.executable, "-c", SHOW, *survivors], cwd=folder, check=True)
    return Counter(verdicts.values())


def report(name: str, counts: Counter[str]) -> float:
    share = 1 - counts["survived"] / counts.total()
    figures = ", ".join(f"{counts[each]} {each}" for each in ("killed", "timed out", "survived"))
    print(f"{name}: {counts.total()} mutants, {figures} ({share:.1%} caught)", flush=True)
    return share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--jobs", type=int, default=1, help="how many mutants to try at once")
    options = parser.parse_args()
    total = Counter[str]()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            counts = mutate(*TARGETS[name], Path(folder).resolve(), options.jobs)
        report(name, counts)
        total += counts
    if report("all", total) < REQUIRED:
        sys.exit(f"Fewer than {REQUIRED:.0%} of the mutants were caught.")


if __name__ == "__main__":
    main()
