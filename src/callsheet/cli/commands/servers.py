"""Commands that serve until they are stopped: `serve`, `worker` and `ui`."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from inspect import signature
from typing import Annotated, Any

from typer import Argument, Option

from callsheet.cli.options import By, Json, StoreName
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


def worker(
    agent: Annotated[
        str, Argument(metavar="MODULE:AGENT", help="An Agent with a store, in a file or module.")
    ],
    deps: Annotated[
        str | None,
        Option("--deps", metavar="MODULE:FACTORY", help="Builds deps from the submitted JSON."),
    ] = None,
    temporal: Annotated[
        str | None,
        Option("--temporal", metavar="ADDRESS", help="Default: TEMPORAL_ADDRESS, or this machine."),
    ] = None,
    queue: Annotated[
        str, Option("--queue", metavar="NAME", help="The task queue. Each agent needs its own.")
    ] = "callsheet",
    runs: Annotated[
        int, Option("--runs", metavar="N", min=1, help="How many runs to advance at once.")
    ] = 100,
) -> None:
    """Advance the runs that clients submit through Temporal.

    SIGTERM or Ctrl-C lets each run finish its turn, and leaves the rest to other workers.
    """
    from callsheet.cli.output import command_output

    with command_output() as output:
        import asyncio
        import signal
        from typing import cast

        from callsheet.agent import Agent
        from callsheet.cli.sources import load
        from callsheet.fleet.queue import Queue
        from callsheet.fleet.worker import work

        loaded = cast(Agent, load(agent))  # `Queue` checks that it really is an Agent
        source = Queue(loaded, temporal, queue)
        factory = _checked_deps_factory(deps, load(deps)) if deps else None

        def announce() -> None:
            output.note((f"Working on queue {queue} at {source.address}", ""))

        async def until_drained() -> None:
            drain, loop = asyncio.Event(), asyncio.get_running_loop()

            def begin_draining() -> None:
                if not drain.is_set():
                    drain.set()
                    output.note(("Draining: each run finishes its turn.", ""))

            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(begin_draining))
            async with loaded:
                await work(loaded, source, factory, runs, drain, announce)

        asyncio.run(until_drained())


def _checked_deps_factory(source: str, found: object) -> Callable[[Any], Any]:
    """Check `--deps` at start-up, since a bad factory would stop every run the worker takes."""
    if not callable(found):
        raise UsageError(f"{source} is not a function. Give --deps MODULE:FACTORY.")
    try:
        with suppress(ValueError):  # some builtins have no signature
            signature(found).bind(None)
    except TypeError:
        raise UsageError(f"{source} must take one argument, the submitted JSON value.") from None
    return found


def ui(
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="By default, a free one.")
    ] = 0,
    by: By = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """See what needs a person, and search runs, in a local web page."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        import asyncio

        from callsheet.cli.approvals import user_name
        from callsheet.cli.stores import locate_store
        from callsheet.store import Store
        from callsheet.viewer import server

        def announce(url: str) -> None:
            output.write(f"{url}\n")
            output.write_json({"url": url})
            output.note(("Whoever has this address can approve calls. Ctrl-C stops.", "dim"))

        with Store(locate_store(store)) as opened, suppress(KeyboardInterrupt):
            asyncio.run(server.serve(opened, port, by or user_name(), announce))
