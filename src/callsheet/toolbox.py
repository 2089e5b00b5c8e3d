"""The other front door: our pipeline, inside a loop that the application keeps."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.concurrency.threads import in_thread
from callsheet.journal.storage import check_run_id
from callsheet.messages import Reply, Results, ToolCall
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.providers.translator import Translator
from callsheet.runtime.direct import DirectRuns, nobody
from callsheet.runtime.limits import Limits
from callsheet.runtime.menu import Menu
from callsheet.runtime.rules import Rules, ToolSource
from callsheet.runtime.stores import StoreSpec, storage_of
from callsheet.text import JsonObject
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
        self._rules = Rules(
            tools,
            limits=limits,
            hooks=hooks,
            scrub=scrub,
            embeddings=embeddings,
            authorize=authorize,
            approver=approver or nobody,
        )
        self._runs = DirectRuns(self._rules, None if store is None else storage_of(store))
        self._run_id = f"toolbox_{secrets.token_hex(8)}"
        self._translator = lru_cache(_CACHED_TRANSLATORS)(partial(_translator, self._rules))

    def definitions(self, protocol: str) -> list[JsonObject]:
        """The `tools` of a request. `protocol` is a model's name, or its part before the colon."""
        return block(self.adefinitions(protocol))

    async def adefinitions(self, protocol: str) -> list[JsonObject]:
        return self._translator(await self._rules.menu(), protocol).tools()

    def execute(
        self, protocol: str, response: Any, *, deps: Any = None, run_id: str | None = None
    ) -> list[JsonObject]:
        """Run the calls in an SDK's response, and return the model's turn and their results.

        Calls with one `run_id` share taint and unknown outcomes, and take turns.
        """
        return block(self.aexecute(protocol, response, deps=deps, run_id=run_id))

    async def aexecute(
        self, protocol: str, response: Any, *, deps: Any = None, run_id: str | None = None
    ) -> list[JsonObject]:
        translator = self._translator(await self._rules.menu(), protocol)
        reply = _with_ids(translator.read(response))
        run_id = self._run_id if run_id is None else check_run_id(run_id)
        results, _ = await self._runs.execute(run_id, reply, deps)
        return translator.write(reply, results and _answering(reply, results))

    def search(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that best match a request, best first."""
        return block(self.asearch(query, limit))

    async def asearch(self, query: str, limit: int = 5) -> list[Tool]:
        menu = await self._rules.menu()
        return await in_thread(lambda: menu.index.search(query, limit))

    async def aclose(self) -> None:
        await self._rules.inventory.aclose()
        await self._runs.aclose()


def _translator(rules: Rules, menu: Menu, protocol: str) -> Translator:
    return Translator(protocol, menu.definitions(), rules.provider_tools)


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
