import json
import subprocess
import sys
import time
from pathlib import Path

from callsheet import Context

HERE = Path(__file__).parent


class Stub:
    """A plan for `stub_server.py`, and what its processes have noted."""

    def __init__(self, path, tools, **plan):
        self.path = path
        path.write_text(json.dumps({"tools": entries(*tools), **plan}))
        self.command = [sys.executable, "-S", str(HERE / "stub_server.py"), str(path)]
        # A wrapper with a second child, which holds the pipes and outlives the server.
        script = 'sleep 100 & echo "{\\"pid\\": $!}" >> "$0"; "$@"'
        self.wrapped = ["sh", "-c", script, str(path.with_suffix(".log")), *self.command]

    def noted(self, key):
        log = self.path.with_suffix(".log")
        events = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
        return [event[key] for event in events if key in event]

    def running(self):
        pids = ",".join(map(str, self.noted("pid")))
        assert pids
        states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True)
        return [state for state in states.stdout.split() if not state.startswith("Z")]


def entries(*tools):
    return [
        {"name": tool, "inputSchema": {"type": "object"}} if isinstance(tool, str) else tool
        for tool in tools
    ]


def names(tools):
    return [tool.name for tool in tools]


async def use(server, name, on_progress=None, /, **arguments):
    [tool] = [tool for tool in await server.atools() if tool.name == name]

    class Listening(Context):
        def progress(self, fraction=None, message=None):
            if on_progress:
                on_progress(fraction, message)

    return await tool(arguments, Listening())


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
