"""The time that the guard adds to a call: python benchmarks/guard.py [--calls N]

The official Python client calls a server on the official Python SDK over stdio, by three
paths: directly, through a proxy on the same SDK that only forwards, and through `callsheet serve`
with a SQLite store and the proposed policy. They take turns call by call, so that a busy machine
slows them alike. Each figure is a median.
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
from mcp.server import MCPServer, Server
from mcp.server.stdio import stdio_server

CALLSHEET = [sys.executable, "-m", "callsheet"]
SERVER, PROXY = (
    [sys.executable, str(Path(__file__).resolve()), "--role", role] for role in ("server", "proxy")
)
WARM_UP = 20
TOOLS = {"now": "A trivial read", "source": "A read of 20 kB", "note": "A trivial write"}


def serve():
    server, text = MCPServer("bench"), Path(argparse.__file__).read_text()[:20_000]
    local = {"openWorldHint": False}
    server.add_tool(lambda: "noon", name="now", annotations=local | {"readOnlyHint": True})
    server.add_tool(lambda: text, name="source", annotations=local | {"readOnlyHint": True})
    server.add_tool(lambda: "noted", name="note", annotations=local)
    server.run()


async def forward():
    async with connect(SERVER, validate_tool_results=False) as upstream, stdio_server() as streams:
        proxy = Server(
            "proxy",
            on_list_tools=lambda *_: upstream.list_tools(),
            on_call_tool=lambda _, params: upstream.call_tool(params.name, params.arguments),
        )
        await proxy.run(*streams, proxy.create_initialization_options())


def connect(command, **options):
    program, *args = map(str, command)
    parameters = StdioServerParameters(command=program, args=args, env=dict(os.environ))
    return Client(parameters, mode="2026-07-28", **options)


async def milliseconds(client, tool):
    began = time.perf_counter()
    result = await client.call_tool(tool)
    elapsed = time.perf_counter() - began
    assert not result.is_error, result.content
    return elapsed * 1000


async def report(guard, calls):
    rows = []
    async with connect(SERVER) as direct, connect(PROXY) as proxied, connect(guard) as guarded:
        for tool, label in TOOLS.items():
            paths = [(direct, tool), (proxied, tool), (guarded, f"bench_{tool}")]
            turns = [[await milliseconds(*path) for path in paths] for _ in range(WARM_UP + calls)]
            alone, bare, ours = map(median, zip(*turns[WARM_UP:], strict=True))
            ratios = [f"{each / alone:.1f}" for each in (bare, ours)]
            rows.append([label, rounded(alone), rounded(ours - alone), *ratios])
    header = ["Call", "Direct, ms", "The guard adds, ms", "Bare proxy / direct", "Guard / direct"]
    print(table(header, rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1000, help="Of each kind, on each path.")
    parser.add_argument("--role", choices=["server", "proxy"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.role:
        return serve() if given.role == "server" else asyncio.run(forward())
    with tempfile.TemporaryDirectory() as scratch:
        config, policy, store = (Path(scratch, name) for name in ("mcp.json", "p.yaml", "runs.db"))
        servers = {"bench": {"command": SERVER[0], "args": SERVER[1:]}}
        config.write_text(json.dumps({"mcpServers": servers}))
        policy.write_bytes(subprocess.check_output([*CALLSHEET, "policy", config]))
        guard = [*CALLSHEET, "serve", "--mcp", config, "--policy", policy, "--store", store]
        return asyncio.run(report(guard, given.calls))


if __name__ == "__main__":
    main()
