"""`Toolbox`: the call pipeline, inside a loop that the application keeps."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.concurrency.threads import in_thread
from callsheet.journal.opening import StoreSpec, storage_of
from callsheet.journal.storage import check_run_id
from callsheet.messages import Reply, Results, ToolCall
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.providers.translator import Translator, response_id
from callsheet.runtime.config import RunConfig, ToolSource, ToolView
from callsheet.runtime.limits import Limits
from callsheet.runtime.runner import DirectRunner, nobody
from callsheet.text import JsonObject, digest
from callsheet.tools.tool import Tool

_CACHED_TRANSLATORS = 16


class Toolbox(Closing):
    """Tools for a loop on a vendor's own SDK. The arguments are those of `Agent`.

    Without an `approver`, a call that needs approval is denied.
    """

    def __init__(
        self,
        tools: Iterable[ToolSource],
        *,
        store: StoreSpec | None = None,
        limits: Limits | None = None,
        authorize: Callable[..., Any] | None = None,
        hooks: Iterable[Hook] = (),
        approver: Callable[..., Any] | None = None,
        scrub: Scrubber | bool = True,
        embeddings: bool = False,
    ) -> None:
        self._config = RunConfig(
            tools,
            limits=limits,
            hooks=hooks,
            scrub=scrub,
            embeddings=embeddings,
            authorize=authorize,
            approver=approver or nobody,
        )
        self._runner = DirectRunner(self._config, None if store is None else storage_of(store))
        self._run_id = f"toolbox_{secrets.token_hex(8)}"
        self._translator = lru_cache(_CACHED_TRANSLATORS)(partial(_translator, self._config))

    def definitions(self, protocol: str) -> list[JsonObject]:
        """The `tools` of a request. `protocol` is a model's name, or its part before the colon."""
        return block(self.adefinitions(protocol))

    async def adefinitions(self, protocol: str) -> list[JsonObject]:
        """The async form of `definitions`."""
        return self._translator(await self._config.view(), protocol).tools()

    def execute(
        self, protocol: str, response: Any, *, deps: Any = None, run_id: str | None = None
    ) -> list[JsonObject]:
        """Run the calls in an SDK's response, and return the model's turn and their results.

        Calls with one `run_id` share taint and unknown outcomes, and take turns. A response that
        is given again under the same `run_id` is answered from the journal, and runs nothing twice.
        """
        return block(self.aexecute(protocol, response, deps=deps, run_id=run_id))

    async def aexecute(
        self, protocol: str, response: Any, *, deps: Any = None, run_id: str | None = None
    ) -> list[JsonObject]:
        """The async form of `execute`."""
        view = await self._config.view()
        translator = self._translator(view, protocol)
        sent = translator.read(response)
        delivery = _delivery(sent, response_id(response), view, has_run_id=run_id is not None)
        reply = _with_ids(sent)
        run_id = self._run_id if run_id is None else check_run_id(run_id)
        results, _ = await self._runner.execute(run_id, reply, deps, delivery=delivery)
        return translator.write(reply, results and _answering(reply, results))

    def search(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that best match a request, best first."""
        return block(self.asearch(query, limit))

    async def asearch(self, query: str, limit: int = 5) -> list[Tool]:
        """The async form of `search`."""
        view = await self._config.view()
        return await in_thread(lambda: view.index.search(query, limit))

    async def aclose(self) -> None:
        """Close the toolsets and the connections to the store."""
        await self._config.inventory.aclose()
        await self._runner.aclose()


def _translator(config: RunConfig, view: ToolView, protocol: str) -> Translator:
    return Translator(protocol, view.definitions(), config.provider_tools)


def _delivery(
    reply: Reply, response: str | None, view: ToolView, *, has_run_id: bool
) -> str | None:
    """What tells a second copy of this response from a new one, if anything can.

    Some servers number their calls from 1 in each response, so the calls' ids are trusted alone
    only within one conversation, and only where a repeat could do harm.
    """
    if response is None:
        tools = [view.catalog.find(call.name) for call in reply.calls]
        writes = any(tool and tool.options.effect != "read" for tool in tools)
        if not (has_run_id and writes and all(call.id for call in reply.calls)):
            return None
    return digest(response, [[call.id, call.name, call.arguments] for call in reply.calls])


def _with_ids(reply: Reply) -> Reply:
    """A missing or repeated id gets one that no earlier turn, which we cannot see, has used."""
    calls: dict[str, ToolCall] = {}
    for call in reply.calls:
        call_id = call.id if call.id and call.id not in calls else f"call_{secrets.token_hex(8)}"
        calls[call_id] = replace(call, id=call_id)
    return replace(reply, calls=tuple(calls.values()))


def _answering(reply: Reply, results: Results) -> Results:
    """One run may serve many conversations, so its journal may know a call by another id."""
    pairs = zip(reply.calls, results.results, strict=True)
    return Results(tuple(replace(result, call_id=call.id) for call, result in pairs))
