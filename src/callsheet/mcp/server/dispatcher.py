"""One client's calls, which arrive one by one, on their way into the pipeline."""

import asyncio

from callsheet.journal.records import Finished
from callsheet.messages import Reply, ToolCall
from callsheet.runtime.config import composite_of
from callsheet.runtime.runner import DirectRunner
from callsheet.runtime.session import Emit
from callsheet.tools.tool import Tool


class Dispatcher:
    """Calls take turns in one run, in order of arrival. Plain reads share a turn."""

    def __init__(self, runner: DirectRunner, run_id: str) -> None:
        self._runner = runner
        self._run_id = run_id
        self._turn = asyncio.Lock()
        self._reads: set[asyncio.Task[Finished]] = set()

    async def call(self, tool: Tool, call: ToolCall, emit: Emit) -> Finished:
        async with self._turn:
            if not _is_plain_read(tool):
                if self._reads:
                    await asyncio.wait(self._reads)
                return await self._run(self._runner, call, emit)
            # A journal has one writer at a time, so this read gets one of its own.
            read = asyncio.create_task(self._run(DirectRunner(self._runner.config), call, emit))
            self._reads.add(read)
            read.add_done_callback(self._reads.discard)
        return await read

    async def _run(self, runner: DirectRunner, call: ToolCall, emit: Emit) -> Finished:
        _, (end,) = await runner.execute(self._run_id, Reply(calls=(call,)), None, emit)
        return end


def _is_plain_read(tool: Tool) -> bool:
    """Whether a call neither changes what the run knows, nor is judged by it."""
    options = tool.options
    taints = options.untrusted or options.private or composite_of(tool) is not None
    is_judged = options.available or options.authorize or options.approval or options.once
    return options.effect == "read" and not taints and not is_judged
