"""One client's calls, which arrive one by one, on their way into the pipeline."""

import asyncio

from callsheet.journal.records import Finished
from callsheet.messages import CLEAN, Reply, ToolCall
from callsheet.policy.scrub.scrubber import has_mask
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
            if not _is_plain_read(tool) or has_mask(call.arguments):
                if self._reads:
                    await asyncio.wait(self._reads)
                return await self._run(self._runner, call, emit)
            read = asyncio.create_task(self._read(call, emit))
            self._reads.add(read)
            read.add_done_callback(self._reads.discard)
        return await read

    async def _read(self, call: ToolCall, emit: Emit) -> Finished:
        """A journal has one writer at a time, so a plain read gets one of its own."""
        end = await self._run(DirectRunner(self._runner.config), call, emit)
        if end.taint != CLEAN:  # it holds a mask or a document, which later calls are judged by
            await self._runner.execute(self._run_id, Reply(taint=end.taint), None)
        return end

    async def _run(self, runner: DirectRunner, call: ToolCall, emit: Emit) -> Finished:
        _, (end,) = await runner.execute(self._run_id, Reply(calls=(call,)), None, emit)
        return end


def _is_plain_read(tool: Tool) -> bool:
    """Whether a call neither changes what the run knows, nor is judged by it."""
    options = tool.options
    taints = options.untrusted or options.private or composite_of(tool) is not None
    is_judged = options.available or options.authorize or options.approval or options.once
    return options.effect == "read" and not (taints or is_judged or options.vouches)
