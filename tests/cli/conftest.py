import subprocess
import sys
from contextlib import ExitStack

import pytest
from typer.testing import CliRunner
from wire import Server

from callsheet.cli import output
from callsheet.cli.app import app

TOOLS = '''
import atexit, subprocess, sys, threading
from callsheet import Pending, tool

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
def refund(order: str, amount: int = 5):
    """Refund an order."""
    with open("refunds.txt", "a", encoding="utf-8") as file:
        print(order, amount, file=file)

@tool
def export(table: str, password: str = ""):
    """Have its result come later."""
    raise Pending({"job": 7})

@tool
def wire(amount: int):
    """End in doubt."""
    raise ConnectionResetError

@tool(authorize=lambda call, ctx: ctx.deps.is_admin)
def purge():
    """Have a check that fails without deps."""

@tool(effect="read")
def account():
    """Give a secret."""
    return {"user": "ada", "password": "correct-horse-battery"}
'''


class Cli:
    """The `callsheet` command, whose model is a server on loopback."""

    def __init__(self, server, folder, cleanup):
        self.server, self._folder, self._cleanup = server, folder, cleanup

    def replies(self, *responses):
        self.server.script.extend(responses)

    @property
    def refunds(self):
        file = self._folder / "refunds.txt"
        return file.read_text("utf-8").splitlines() if file.exists() else []

    def start(self, *arguments, **streams):
        """A real process, with the tools."""
        command = [sys.executable, "-P", "-m", "callsheet", *arguments, "--tools", "kit.py"]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        process = subprocess.Popen(command, encoding="utf-8", **streams)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def __call__(self, *arguments, stdin=""):
        """In this process, with the tools."""
        return self.bare(*arguments, "--tools", "kit.py", stdin=stdin)

    def bare(self, *arguments, stdin=""):
        """In this process, with just these arguments."""
        done = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
        return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working directory, a home and a store of the test's own, and no imports left behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("CALLSHEET_STORE", str(tmp_path / "runs.db"))
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA", "XDG_DATA_HOME", "SUPPORT_FOLDER"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    (tmp_path / "kit.py").write_text(TOOLS)
    monkeypatch.setattr(output, "_take_stdout", lambda: sys.stdout)  # pytest needs its own back
    for forcing in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(forcing, raising=False)
    with Server() as server, ExitStack() as cleanup:
        environment = {
            "CALLSHEET_MODEL": "openai-chat:test",
            "OPENAI_BASE_URL": server.url,
            "OPENAI_API_KEY": "dummy",
            "no_proxy": "127.0.0.1",
            "LOGNAME": "ada",
            "PYTHONUTF8": "1",
            "TERM": "xterm",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield Cli(server, tmp_path, cleanup)
