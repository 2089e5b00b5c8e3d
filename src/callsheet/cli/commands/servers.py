"""Commands that serve until they are stopped: `serve`, `worker` and `ui`. Also `policy`."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from callsheet.cli.options import By, Json, StoreName
from callsheet.errors import CallsheetError, UsageError

if TYPE_CHECKING:
    from callsheet.mcp.client import MCP

_HOST, _PORT = "127.0.0.1", 8000


_PolicyFile = Annotated[
    Path | None, Option("--policy", metavar="FILE", help="The tools that you have accepted.")
]


def serve(
    tools: Annotated[
        list[str] | None,
        Argument(metavar="[SOURCE]...", help="Python files or modules, as for --tools."),
    ] = None,
    mcp: Annotated[
        list[Path] | None, Option("--mcp", metavar="FILE", help="MCP servers to stand in front of.")
    ] = None,
    policy: _PolicyFile = None,
    client: Annotated[
        str | None,
        Option("--client", metavar="NAME", help="Whose run it is. Default: the host's own name."),
    ] = None,
    http: Annotated[bool, Option("--http", help="Use Streamable HTTP instead of stdio.")] = False,
    host: Annotated[str, Option("--host", metavar="HOST", help="Where to listen.")] = _HOST,
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="0 picks a free one.")
    ] = _PORT,
    store: StoreName = None,
) -> None:
    """Publish tools as an MCP server, or guard other servers.

    If CALLSHEET_TOKEN is set, HTTP clients must send it. It is required beyond loopback.
    """
    from callsheet.cli.output import command_output

    with command_output() as output:
        if not (tools or mcp):
            raise UsageError("Give a Python file of tools, or --mcp and a file of servers.")
        if not http and (host, port) != (_HOST, _PORT):
            raise UsageError("--host and --port are for HTTP. Add --http.")
        if find_spec("mcp") is None:
            raise UsageError('serve needs the mcp extra. In a clone, run: pip install ".[mcp]"')
        import asyncio

        from callsheet.cli.sources import load_tools
        from callsheet.cli.stores import locate_store
        from callsheet.mcp.server.policy_file import read_policy
        from callsheet.mcp.server.service import make_server
        from callsheet.mcp.server.transports import serve_http, serve_stdio

        def announce(url: str) -> None:
            output.note((f"Serving at {url}", ""))

        server = make_server(
            [*load_tools(tools or ()), *_servers_to_guard(mcp or ())],
            locate_store(store),
            policy=read_policy(policy) if policy else None,
            client=client,
            store_option=_store_option(store),
        )
        if http:
            token = os.environ.get("CALLSHEET_TOKEN", "").strip()
            asyncio.run(serve_http(server, host, port, token, announce))
        else:
            asyncio.run(serve_stdio(server, output.for_protocol()))


def policy(
    file: Annotated[Path, Argument(metavar="FILE", help="MCP servers, as a client lists them.")],
    accepted: _PolicyFile = None,
) -> None:
    """Print a policy for `serve --mcp`, to review and save.

    With --policy, print only the tools that are new or have changed since it was written.
    """
    from callsheet.cli.output import command_output

    with command_output() as output:
        import asyncio

        servers = _servers_to_guard([file])
        if not servers:
            raise UsageError(f"{file} has no server to guard. Give the file that lists them.")
        from callsheet.mcp.server.policy_draft import draft_policy
        from callsheet.mcp.server.policy_file import read_policy

        draft = asyncio.run(draft_policy(servers, read_policy(accepted) if accepted else None))
        print(draft.text, end="", file=output.for_protocol(), flush=True)  # a file of UTF-8
        if draft.failures:
            raise CallsheetError("\n".join(["Some servers are left out.", *draft.failures]))
        if not draft.text:
            output.note(("Nothing is new or has changed.", "dim"))


def _store_option(store: str | None) -> list[str]:
    """The words that name the guard's store in a terminal, which may be in any folder."""
    from callsheet.cli.stores import store_to_print

    if store and "://" not in store:
        store = str(Path(store).expanduser().absolute())  # a host has no shell to expand `~`
    shown = store_to_print(store)
    return ["--store", shown] if shown else []


def _servers_to_guard(files: Iterable[Path]) -> "list[MCP]":
    """The servers in the files, except a guard that is listed in the file that it guards."""
    from callsheet.mcp.client import MCP, remote_of

    servers: dict[str | None, MCP] = {}
    for file in files:
        for server in MCP.from_config(file):
            words = [word.removeprefix("--mcp=") for word in remote_of(server).endpoint.command]
            paths = {os.path.realpath(os.path.expanduser(word)) for word in words}  # noqa: PTH111
            if "serve" in words and str(file.expanduser().resolve()) in paths:
                continue  # each guard would start another
            if servers.setdefault(server.name, server) is not server:
                raise UsageError(f"Two files have a server {server.name!r}. Rename one.")
    return list(servers.values())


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
        from callsheet.cli.stores import open_store
        from callsheet.viewer import server

        def announce(url: str) -> None:
            output.write(f"{url}\n")
            output.write_json({"url": url})
            output.note(("Whoever has this address can approve calls. Ctrl-C stops.", "dim"))

        with open_store(store) as opened, suppress(KeyboardInterrupt):
            asyncio.run(server.serve(opened, port, by or user_name(), announce))
