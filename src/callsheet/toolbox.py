"""`Toolbox`: the call pipeline, inside a loop that the application keeps."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from callsheet.calls import Call
from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.concurrency.threads import in_thread
from callsheet.errors import UsageError
from callsheet.journal.opening import StoreSpec, storage_of
from callsheet.journal.run import Run, load_run
from callsheet.journal.storage import check_run_id
from callsheet.messages import Reply, Results, ToolCall
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.providers.arguments import parse_call
from callsheet.providers.translator import Translator, response_id
from callsheet.runtime.config import RunConfig, ToolSource, ToolView
from callsheet.runtime.direct import DirectRunner
from callsheet.runtime.limits import Limits
from callsheet.runtime.runner import NOT_GIVEN, decide, noting_run_id, settle
from callsheet.text import JsonObject, clean_json, clean_text, digest
from callsheet.tools.arguments import as_arguments
from callsheet.tools.tool import Tool

_CACHED_TRANSLATORS = 16


class Toolbox(Closing):
    """Tools for a loop on a vendor's SDK, or for another framework's agent.

    The arguments are those of `Agent`. Without an `approver`, a call that needs approval waits if
    it came by `call`, and is denied if it came by `execute`.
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
            approver=approver,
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
        delivery = _delivery_key(sent, response_id(response), view, has_run_id=run_id is not None)
        reply = _with_ids(sent)
        run_id = self._run_id if run_id is None else check_run_id(run_id)
        results = await self._runner.execute(run_id, reply, deps, delivery=delivery)
        return translator.write(reply, results and _with_reply_ids(reply, results))

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        *,
        call_id: str,
        run_id: str,
        deps: Any = None,
    ) -> Call:
        """Run one call. Give the model its `result`, unless it comes back with `waits_for` set.

        Calls with one `run_id` share taint and unknown outcomes. They may overlap, and those that
        conflict run in order of arrival.

        Args:
            name: The tool, by its full name or as `definitions` gives it.
            arguments: What the model sent, as values or as JSON text.
            call_id: Unique in the run. The same one again continues the call, or is answered from
                the journal.
            run_id: One for each conversation.
            deps: Given to tools and checks as `ctx.deps`.
        """
        return block(self.acall(name, arguments, call_id=call_id, run_id=run_id, deps=deps))

    async def acall(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        *,
        call_id: str,
        run_id: str,
        deps: Any = None,
    ) -> Call:
        """The async form of `call`."""
        proposal = proposal_of(check_run_id(call_id, "call_id"), name, arguments)
        return (await self._runner.call(check_run_id(run_id), proposal, deps)).call

    def load(self, run_id: str) -> Run:
        """The run as it stands now. Its `pending` has the calls to approve, deny or settle."""
        return block(self.aload(run_id))

    async def aload(self, run_id: str) -> Run:
        """The async form of `load`."""
        with noting_run_id(run_id):
            return await load_run(self._runner.store, run_id, None)

    def approve(
        self,
        run_id: str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Record that a pending call may run, with any changed `arguments`. `call` then runs it."""
        block(self.aapprove(run_id, call_id, by=by, arguments=arguments))

    async def aapprove(
        self,
        run_id: str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """The async form of `approve`."""
        store = self._runner.store
        await decide(store, run_id, call_id, True, by=by, edits=arguments, config=self._config)

    def deny(
        self, run_id: str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """Record that a pending call may not run. Its `result` gives the model the `reason`."""
        block(self.adeny(run_id, call_id, reason=reason, by=by))

    async def adeny(
        self, run_id: str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """The async form of `deny`."""
        await decide(self._runner.store, run_id, call_id, False, by=by, reason=reason)

    def settle(
        self,
        run_id: str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """Record the outcome of a call that waits for its result, or is unknown."""
        block(self.asettle(run_id, call_id, value=value, error=error, by=by))

    async def asettle(
        self,
        run_id: str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """The async form of `settle`."""
        await settle(self._runner.store, run_id, call_id, value, error, by, self._config)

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


def runner_of(toolbox: Toolbox) -> DirectRunner:
    """What runs a toolbox's calls, for the adapters."""
    return toolbox._runner


def _translator(config: RunConfig, view: ToolView, protocol: str) -> Translator:
    return Translator(protocol, view.definitions(), config.provider_tools)


def proposal_of(call_id: str, name: str, arguments: Mapping[str, Any] | str) -> ToolCall:
    """A call from its arguments as values or as JSON text."""
    if not (isinstance(name, str) and isinstance(arguments, Mapping | str)):
        raise UsageError("call takes a tool's name, and its arguments as a dict or as JSON text.")
    if isinstance(arguments, str):
        return parse_call(call_id, name, arguments)
    return ToolCall(call_id, clean_text(name), clean_json(as_arguments(arguments)))


def _delivery_key(
    reply: Reply, response: str | None, view: ToolView, *, has_run_id: bool
) -> str | None:
    """A key that identifies this response if it is given again, or `None` if there is none.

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


def _with_reply_ids(reply: Reply, results: Results) -> Results:
    """The results under the reply's call ids, which the journal may have replaced.

    One run may serve many conversations, and their ids can collide.
    """
    pairs = zip(reply.calls, results.results, strict=True)
    return Results(tuple(replace(result, call_id=call.id) for call, result in pairs))
