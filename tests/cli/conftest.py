import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from wire import Server

TOOLS = '''
import atexit, subprocess, sys, threading
from callsheet import tool

both = threading.Barrier(2, timeout=30)

@tool(effect="read")
def weather(city: str):
    """Returns only while another call runs too."""
    both.wait()
    return {"city": city, "celsius": 11}

@tool(effect="read")
def echo(text: str):
    """Repeat a text."""
    return text

@tool(final=True)
def submit(total: int):
    """End the run."""
    return {"total": total}

@tool
def crash(text: str):
    """Fail."""
    raise ValueError(text)

@tool
def noisy():
    """Print in every way."""
    print("from print")
    subprocess.run([sys.executable, "-S", "-c", "print('from a child')"])
    atexit.register(print, "at exit")

@tool
def hang():
    """Never return."""
    print("hanging")
    threading.Event().wait()

@tool(approval=True)
def refund(order: str):
    """Refund an order."""
    print("refunded")
'''


class Cli:
    """Real `callsheet` processes, whose model is a server on loopback."""

    def __init__(self, server, folder, cleanup):
        self.server, self._folder, self._cleanup = server, folder, cleanup
        self._env = os.environ | {
            "CALLSHEET_MODEL": "openai-chat:test",
            "OPENAI_BASE_URL": server.url,
            "OPENAI_API_KEY": "dummy",
            "no_proxy": "127.0.0.1",
            "PYTHONUTF8": "1",
            "TERM": "xterm",
        }
        for forcing in ("FORCE_COLOR", "TTY_COMPATIBLE"):
            self._env.pop(forcing, None)

    def replies(self, *responses):
        self.server.script.extend(responses)

    def start(self, *arguments, **streams):
        command = [sys.executable, "-P", "-m", "callsheet", *arguments, "--tools", "kit.py"]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        process = subprocess.Popen(
            command, cwd=self._folder, env=self._env, encoding="utf-8", **streams
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def __call__(self, *arguments, stdin=""):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(stdin)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "kit.py").write_text(TOOLS)
    with Server() as server, ExitStack() as cleanup:
        yield Cli(server, tmp_path, cleanup)
