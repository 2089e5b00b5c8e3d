import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "kill_campaign.py"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")


def campaign(*flags):
    command = [sys.executable, SCRIPT, "--kills", "25", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_real_kills_repeat_no_write_lose_no_result_and_strand_no_run():
    code, report = campaign()
    assert (code, report["faults"]) == (0, [])
    assert report["writes"] and report["races_lost"] and report["results_seen"]


def test_the_audit_catches_unsafe_tools():
    code, report = campaign("--unsafe")
    assert code == 1
    assert {"repeated write", "lost result"} <= {fault.split(":")[0] for fault in report["faults"]}
