"""One client's calls, which arrive one by one, on their way into the pipeline."""

import asyncio
import secrets

from callsheet.journal.memory import MemoryStorage
from callsheet.journal.records import Finished
from callsheet.journal.storage import Storage
from callsheet.messages import Reply, ToolCall
from callsheet.runtime.direct import run_reply
from callsheet.runtime.rules import Rules
from callsheet.runtime.session import Emit
from callsheet.tools.tool import Tool


class Desk:
    """Calls take turns in one run, in order of arrival. Plain reads share a turn."""

    def __init__(self, rules: Rules, storage: Storage) -> None:
        self._rules = rules
        self._storage = storage
        self._run_id = f"mcp_{secrets.token_hex(8)}"
        self._turn = asyncio.Lock()
        self._reads: set[asyncio.Task[Finished]] = set()

    async def call(self, tool: Tool, call: ToolCall, emit: Emit) -> Finished:
        async with self._turn:
            if not _is_plain_read(tool):
                if self._reads:
                    await asyncio.wait(self._reads)
                return await self._run(self._storage, call, emit)
            # A journal has one writer at a time, so this read gets one of its own.
            read = asyncio.create_task(self._run(MemoryStorage(), call, emit))
            self._reads.add(read)
            read.add_done_callback(self._reads.discard)
        return await read

    async def _run(self, storage: Storage, call: ToolCall, emit: Emit) -> Finished:
        reply = Reply(calls=(call,))
        state = await run_reply(self._rules, storage, self._run_id, reply, None, emit)
        end = state.calls[state.replies[-1].calls[0].id].finished
        assert end is not None
        return end


def _is_plain_read(tool: Tool) -> bool:
    """Whether a call neither changes what the run knows, nor is judged by it."""
    options = tool.options
    taints = options.untrusted or options.private or tool._inner is not None
    is_judged = options.available or options.authorize or options.approval or options.once
    return options.effect == "read" and not taints and not is_judged
