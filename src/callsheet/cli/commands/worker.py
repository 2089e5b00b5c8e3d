"""`callsheet worker`."""

from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from typing import Annotated, Any

from typer import Argument, Option

from callsheet.errors import UsageError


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

        loaded = cast(Agent, load(agent))  # `Queue` checks
        source = Queue(loaded, temporal, queue)
        factory = _factory(deps, load(deps)) if deps else None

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


def _factory(source: str, found: object) -> Callable[[Any], Any]:
    """Checked now, since a worker with a wrong one would stop every run that it took."""
    if not callable(found):
        raise UsageError(f"{source} is not a function. Give --deps MODULE:FACTORY.")
    try:
        with suppress(ValueError):  # some builtins have no signature
            signature(found).bind(None)
    except TypeError:
        raise UsageError(f"{source} must take one argument, the submitted JSON value.") from None
    return found
