"""The tutorial is followed as written: its files are saved, and its commands print what it shows.

It takes its model from `CALLSHEET_MODEL`, so the same text runs on the embedded model and, where
there is none, on a hosted model's name that leads to a scripted server.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from callsheet.testing import LoopbackProvider, call

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
COMMAND = re.compile(r"(?m)^\$ (.+)\n((?:[^$].*\n)*)")
ANSWER = re.compile(r"(?m)^Answer: (.*)")

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="its commands are a POSIX shell's")


def follow(folder, **variables):
    """Yield, for each command, what the page shows and what it really prints."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"} | variables
    for language, text in BLOCK.findall(TUTORIAL):
        if language == "python":
            (folder / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text, "utf-8")
            continue
        assert language == "console", f"nothing would test this block:\n{text}"
        for command, shown in COMMAND.findall(text):
            done = subprocess.run(
                command, shell=True, cwd=folder, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            yield shown, re.sub(r"\bcall_\w+", "call_1", done.stdout)  # a model chooses its own ids


def test_on_a_scripted_server(tmp_path):
    calls = [
        call("get_order", order_id="A-17"),
        call("refund", order_id="B-52", dollars=250),
        call("get_order", order_id="B-52"),
    ]
    turns = zip(calls, ANSWER.findall(TUTORIAL), strict=True)
    with LoopbackProvider(*[step for turn in turns for step in turn]) as provider:
        for shown, printed in follow(
            tmp_path,
            CALLSHEET_MODEL="anthropic:claude-sonnet-5-6",
            ANTHROPIC_BASE_URL=provider.base_url("anthropic"),
            ANTHROPIC_API_KEY="dummy",
        ):
            assert printed == shown
    show = [sys.executable, "-m", "callsheet", "show", "ticket-1", "--store", tmp_path / "runs.db"]
    assert "reconcile was asked" in subprocess.check_output(show, text=True)


@pytest.mark.model
@pytest.mark.timeout(1800)  # it may have to download the model
def test_on_the_embedded_model(tmp_path, monkeypatch):
    pytest.importorskip("llguidance", reason="the `local` extra is not installed")
    monkeypatch.delenv("CALLSHEET_MODEL", raising=False)
    answers = []
    for shown, printed in follow(tmp_path):
        assert ANSWER.sub("", printed) == ANSWER.sub("", shown)
        answers += ANSWER.findall(printed)
    for fact, answer in zip(["kettle", "refund", "desk"], answers, strict=True):
        assert fact in answer.lower()
