"""Past each limit the refusal is clear, and within them nothing is left behind."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("only Linux enforces RLIMIT_AS", allow_module_level=True)

from past_limits import CASES

pytestmark = pytest.mark.timeout(600)

TESTS = Path(__file__).parent


def run_script(*command):
    # glibc reserves 64 MiB of address space for each further arena, which the cap would count.
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}
    return subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def capped():
    return run_script(TESTS / "past_limits.py")


@pytest.mark.parametrize("case", CASES)
def test_a_limit_holds_under_a_memory_cap(capped, case):
    said = dict(map(json.loads, capped.stdout.splitlines()))
    assert case in said, capped.stderr
    _, expected = CASES[case]
    assert re.search(expected, said[case], re.DOTALL)


def test_runs_leak_no_memory_thread_or_socket():
    process = run_script(TESTS.parent / "benchmarks" / "leaks.py", "192")
    assert (process.returncode, process.stderr) == (0, ""), process.stdout
    assert "after 192 runs" in process.stdout
