"""`callsheet serve`."""

import os
from importlib.util import find_spec
from typing import Annotated

from typer import Argument, Option

from callsheet.cli.options import StoreName
from callsheet.errors import UsageError

_HOST, _PORT = "127.0.0.1", 8000


def serve(
    tools: Annotated[
        list[str], Argument(metavar="SOURCE", help="Python files or modules, as for --tools.")
    ],
    http: Annotated[bool, Option("--http", help="Use Streamable HTTP instead of stdio.")] = False,
    host: Annotated[str, Option("--host", metavar="HOST", help="Where to listen.")] = _HOST,
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="0 picks a free one.")
    ] = _PORT,
    store: StoreName = None,
) -> None:
    """Publish tools as an MCP server.

    If CALLSHEET_TOKEN is set, HTTP clients must send it. It is required beyond loopback.
    """
    from callsheet.cli.output import command_output

    with command_output() as output:
        if not http and (host, port) != (_HOST, _PORT):
            raise UsageError("--host and --port are for HTTP. Add --http.")
        if find_spec("mcp") is None:
            raise UsageError('serve needs the mcp extra. In a clone, run: pip install ".[mcp]"')
        import asyncio

        from callsheet.cli.sources import load_tools
        from callsheet.cli.stores import locate_store
        from callsheet.mcp.server.service import make_server
        from callsheet.mcp.server.transports import serve_http, serve_stdio

        def announce(url: str) -> None:
            output.note((f"Serving at {url}", ""))

        server = make_server(load_tools(tools), locate_store(store))
        if http:
            token = os.environ.get("CALLSHEET_TOKEN", "").strip()
            asyncio.run(serve_http(server, host, port, token, announce))
        else:
            asyncio.run(serve_stdio(server, output.for_protocol()))
