"""Real worker processes, with both servers."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from callsheet.store import Store
from callsheet.testing import LoopbackProvider, call

pytest.importorskip("temporalio")
pytest.importorskip("psycopg")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "fleet.py"
WORKER = [sys.executable, "-m", "callsheet", "worker"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=110, **options)


def test_the_example_refunds_and_its_worker_ends_at_sigterm(temporal, postgres_url):
    with LoopbackProvider(call("refund", order="A-17"), "Refunded.") as provider:
        env = os.environ | {
            "CALLSHEET_STORE": postgres_url,
            "TEMPORAL_ADDRESS": temporal.address,
            "CALLSHEET_MODEL": "openai-chat:test",
            "OPENAI_BASE_URL": provider.base_url("openai-chat"),
            "OPENAI_API_KEY": "loopback-key",
        }
        flags = ["--deps", f"{EXAMPLE}:find_user", "--queue", "refunds"]
        with subprocess.Popen([*WORKER, f"{EXAMPLE}:agent", *flags], env=env) as worker:
            try:
                client = run(sys.executable, EXAMPLE, "Refund order A-17.", env=env)
            finally:
                worker.send_signal(signal.SIGTERM)
        assert (client.returncode, worker.returncode) == (0, 0), client.stderr
    assert client.stdout.endswith("Refunded.\n")
    with Store(postgres_url) as store:
        assert store.load(store.runs()[0].id).calls[0].value == "Refunded A-17 to u1."


APP = """
import os
from callsheet import Agent
from callsheet.testing import ScriptedModel
agent = Agent(ScriptedModel(), store=os.environ["STORE"] or None)
def nullary(): ...
"""


@pytest.mark.parametrize(
    ("settings", "flags", "code", "remedy"),
    [
        ({"STORE": ""}, [], 2, "store="),
        ({"STORE": "postgresql://me:SECRET@{deaf}/runs"}, [], 1, "Check the server and the URL"),
        ({"TEMPORAL_ADDRESS": "{deaf}"}, [], 1, "Check the address"),
        ({"TEMPORAL_NAMESPACE": "nope"}, [], 1, "Namespace nope is not found"),
        ({"TEMPORAL_CONFIG_FILE": "broken.toml"}, [], 2, "settings cannot be read"),
        ({}, ["--deps", "app.py:nullary"], 2, "must take one argument"),
    ],
)
def test_a_worker_that_cannot_work_says_why(tmp_path, temporal, settings, flags, code, remedy):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "broken.toml").write_text('[profile.default]\napi_key = "SECRET\n')
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        env = os.environ | {"STORE": "runs.db", "TEMPORAL_ADDRESS": temporal.address}
        env |= {name: value.format(deaf=address) for name, value in settings.items()}
        done = run(*WORKER, "app.py:agent", *flags, cwd=tmp_path, env=env)
    assert done.returncode == code
    assert remedy in done.stderr
    assert not any(word in done.stderr for word in ("Traceback", "Working on", "SECRET"))


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("postgres", "temporal")  # for their skips: it starts servers of its own
@pytest.mark.slow
def test_a_short_campaign_repeats_no_write_and_loses_no_run():
    flags = ["--runs", "24", "--kills", "1", "--patience", "400"]
    command = [sys.executable, ROOT / "scripts" / "fleet_campaign.py", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as campaign:
        try:
            report = json.load(campaign.stdout)
            campaign.wait()
        finally:
            campaign.terminate()  # a kill would leave its servers running
    assert (report["problems"], campaign.returncode) == ([], 0)
    assert report["done"] == report["approvals"] == 24
    faults = {"kill", "drain", "freeze", "temporal", "postgres"}
    assert set(report["faults_inside_a_write"]) == faults
