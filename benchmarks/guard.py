"""The time that the guard adds to a call: python benchmarks/guard.py [--calls N]

The official Python client calls a server on the official Python SDK over stdio, directly and
through `callsheet serve` with a SQLite store and the proposed policy. The two take turns call by
call, so that a busy machine slows both alike. Each figure is a median.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness.markdown import rounded, table
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer

CALLSHEET = [sys.executable, "-m", "callsheet"]
SERVER = [sys.executable, str(Path(__file__).resolve()), "--be-the-server"]
WARM_UP = 20
TOOLS = {"now": "A trivial read", "source": "A read of 20 kB", "note": "A trivial write"}


def serve():
    server, text = MCPServer("bench"), Path(argparse.__file__).read_text()[:20_000]
    local = {"openWorldHint": False}
    server.add_tool(lambda: "noon", name="now", annotations=local | {"readOnlyHint": True})
    server.add_tool(lambda: text, name="source", annotations=local | {"readOnlyHint": True})
    server.add_tool(lambda: "noted", name="note", annotations=local)
    server.run()


def connect(command):
    program, *args = map(str, command)
    parameters = StdioServerParameters(command=program, args=args, env=dict(os.environ))
    return Client(parameters, mode="2026-07-28")


async def milliseconds(client, tool):
    began = time.perf_counter()
    result = await client.call_tool(tool)
    elapsed = time.perf_counter() - began
    assert not result.is_error, result.content
    return elapsed * 1000


async def measure(guard, calls):
    async with connect(SERVER) as direct, connect(guard) as guarded:
        for tool, label in TOOLS.items():
            pairs = [
                (await milliseconds(direct, tool), await milliseconds(guarded, f"bench_{tool}"))
                for _ in range(WARM_UP + calls)
            ]
            alone, through = map(median, zip(*pairs[WARM_UP:], strict=True))
            yield [label, *map(rounded, (alone, through, through - alone, through / alone))]


async def report(guard, calls):
    rows = [row async for row in measure(guard, calls)]
    print(table(["Call", "Direct, ms", "Guarded, ms", "Added, ms", "Ratio"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1000, help="Of each kind, on each path.")
    parser.add_argument("--be-the-server", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.be_the_server:
        return serve()
    with tempfile.TemporaryDirectory() as scratch:
        config, policy, store = (Path(scratch, name) for name in ("mcp.json", "p.yaml", "runs.db"))
        servers = {"bench": {"command": SERVER[0], "args": SERVER[1:]}}
        config.write_text(json.dumps({"mcpServers": servers}))
        policy.write_bytes(subprocess.check_output([*CALLSHEET, "policy", config]))
        guard = [*CALLSHEET, "serve", "--mcp", config, "--policy", policy, "--store", store]
        return asyncio.run(report(guard, given.calls))


if __name__ == "__main__":
    main()
