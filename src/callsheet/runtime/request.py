"""The model's side of a run: what each request offers, and sending it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from callsheet.errors import UsageError
from callsheet.events import PrefixChanged
from callsheet.journal.records import Offered, Prompted
from callsheet.messages import Prompt
from callsheet.providers.backend import FREE, Choice, Conversation, Prefix
from callsheet.providers.errors import ProviderError
from callsheet.providers.model import Model, backend_of
from callsheet.runtime import compaction, telemetry
from callsheet.runtime.builtins import preload, read_result
from callsheet.runtime.calls.turn import Turn
from callsheet.runtime.config import RunConfig, ToolView
from callsheet.runtime.session import Session
from callsheet.runtime.tool_choice import (
    StoredToolChoice,
    ToolChoice,
    choice_for,
    in_words,
    is_met,
    named_in,
    read_tool_choice,
)
from callsheet.text import digest
from callsheet.tools.context import Context
from callsheet.tools.results import as_text
from callsheet.tools.tool import Tool

_CACHED_PREFIXES = 32
_WINDOW_TOKENS_PER_RESULT_CHAR = 4  # so that one turn's results fill under half of the window


@dataclass(frozen=True, slots=True)
class RequestPrefix:
    """The instructions and tools that begin a request, with their digest and their size."""

    encoded: Prefix
    names: frozenset[str]
    digest: str
    chars: int


class RequestPlanner:
    """Decides what each request offers and allows.

    It is shared by all of an agent's runs, so that each prefix is encoded once.
    """

    def __init__(
        self,
        model: Model,
        config: RunConfig,
        instructions: str | None,
        tool_choice: ToolChoice | Callable[[Context[Any]], ToolChoice],
        parallel: bool,
    ) -> None:
        if not isinstance(instructions, str | None):
            raise UsageError("instructions takes one string.")

        backend = backend_of(model)

        @lru_cache(_CACHED_PREFIXES)
        def prefix(
            view: ToolView, hidden: tuple[Tool, ...], pinned: tuple[Tool, ...]
        ) -> RequestPrefix:
            tools = view.definitions(hidden, pinned, natively=backend.defers_tools)
            shown = as_text(
                [[t.name, t.description, t.parameters] for t in tools if not t.deferred]
            )
            return RequestPrefix(
                backend.prefix(instructions, tools, config.provider_tools),
                frozenset(tool.name for tool in tools),
                digest(instructions, shown),
                len(instructions or "") + len(shown),
            )

        self.backend = backend
        self.model_name = model.name
        self._prefix = prefix
        self._config = config
        self._parallel = parallel
        self._tool_choice = tool_choice
        tools = config.inventory.fixed.tools
        is_tool = any(tool_choice in (tool, tool.__wrapped__) for tool in tools)
        self._is_per_turn = callable(tool_choice) and not (is_tool or isinstance(tool_choice, Tool))
        # Mistakes are reported now, where they can be.
        if config.provider_tools:
            prefix(config.latest_view, (), ())
        if not (self._is_per_turn or config.inventory.toolsets):
            read_tool_choice(tool_choice, config.latest_view.catalog)

    def may_read_deps(self) -> bool:
        """Whether what a request offers or allows can depend on the run's deps."""
        return self._is_per_turn or bool(self._config.latest_view.gated)

    async def plan(self, session: Session) -> tuple[RequestPrefix, Choice]:
        """The prefix and the choice of the next request."""
        view = session.view = await session.config.view()
        wanted, lapses = self._wanted(session)
        if wanted == "auto" and self._parallel and not view.gated:
            return self._prefix(view, (), ()), FREE
        # A provider can force or allow only a tool whose definition it has.
        pinned = tuple(tool for tool in named_in(wanted, view.catalog) if tool in view.deferred)
        unlisted = () if self.backend.defers_tools else view.deferred.difference(pinned)
        hidden = await session.unavailable(tool for tool in view.gated if tool not in unlisted)
        if lapses and wanted != "auto" and is_met(wanted, session.state):
            wanted = "auto"
        choice = choice_for(wanted, view.catalog, hidden, self._parallel)
        return self._prefix(view, hidden, pinned), _with_builtins(choice, session)

    def _wanted(self, session: Session) -> tuple[StoredToolChoice, bool]:
        """What the application wants of this turn, and whether forcing lapses once it is met."""
        given: Any = self._tool_choice
        if session.state.tool_choice:
            return session.state.tool_choice, True
        if self._is_per_turn:
            given = given(session.context()) or "auto"
        return read_tool_choice(given, session.catalog), not self._is_per_turn


def _with_builtins(choice: Choice, session: Session) -> Choice:
    """Keep `final_answer` and `read_result` callable when tools are restricted."""
    ours = (session.config.output.tool.name,) if session.config.output else ()
    if choice.mode == "none" and ours:
        return replace(choice, mode="auto", names=ours)
    if choice.mode == "auto" and choice.names:
        paging = (read_result.name,) if session.state.has_previews else ()
        return replace(choice, names=(*choice.names, *paging, *ours))
    return choice


class ModelSession:
    """Sends a run's model requests. `choice` is the tool choice of the last one."""

    def __init__(self, session: Session, planner: RequestPlanner) -> None:
        self.choice = FREE
        self._session = session
        self._planner = planner
        self._prefix: RequestPrefix | None = None
        self._conversation: Conversation | None = None
        self._window: int | None = None
        if window := planner.backend.context_tokens:
            self._fit(window)

    async def add_user_prompt(self, prompt: Prompt) -> None:
        """Record what the user says, after any deferred tools that it seems to call for."""
        try:
            if self._session.view.deferred and not self._planner.backend.defers_tools:
                await preload(self._session, prompt)
        finally:
            self._session.record(Prompted(prompt))

    async def ask(self, nudge: str | None, forced: Choice | None = None) -> Turn:
        """Make a request and record its reply. The turn's calls are under way."""
        session = self._session
        prefix, choice = await self._planner.plan(session)
        self._switch_to(prefix)
        self._add_nudge(nudge, forced or choice, prefix)
        if self._window and compaction.is_due(session.state, prefix.chars, self._window):
            await self._compact(self._window)
        while True:
            try:
                return await self._request(prefix)
            except ProviderError as error:
                if error.kind != "context_length":
                    raise
                window = compaction.tokens_in(session.state, prefix.chars) * 3 // 4
                if not await self._compact(min(window, self._window or window)):
                    raise

    async def _request(self, prefix: RequestPrefix) -> Turn:
        session = self._session
        self._conversation = self._conversation or prefix.encoded.converse()
        await session.commit()
        turn, began = Turn(session, self.choice), time.monotonic()
        try:
            with telemetry.request_span(session, self._planner.model_name) as replied:
                messages = session.state.messages
                replied(
                    reply := await self._conversation.reply(messages, self.choice, turn.on_event)
                )
            turn.conclude(reply, time.monotonic() - began)
        except BaseException:
            await turn.close()
            raise
        return turn

    def _switch_to(self, prefix: RequestPrefix) -> None:
        if prefix is self._prefix:
            return
        last = self._session.state.offered
        if prefix.digest != last:
            self._session.record(Offered(prefix.digest))
            changed = self._prefix and sorted(prefix.names ^ self._prefix.names)
            if changed:
                self._report(f"the availability of {', '.join(changed)} changed")
            elif last:
                self._report("the instructions or the tools' definitions changed")
        self._prefix, self._conversation = prefix, None

    def _add_nudge(self, nudge: str | None, choice: Choice, prefix: RequestPrefix) -> None:
        if choice != self.choice and not prefix.encoded.enforces(choice):
            nudge = f"{nudge or ''} {in_words(choice)}".strip()
        self.choice = choice
        if nudge and not self._session.state.is_paused:  # a paused reply must stay the last message
            self._session.record(Prompted(Prompt(nudge), by_user=False))

    async def _compact(self, window: int) -> bool:
        if not await compaction.compact(self._session, self._planner.backend, window):
            return False
        self._fit(window)
        self._conversation = None
        self._report("the conversation was compacted")
        return True

    def _fit(self, window: int) -> None:
        self._window = window
        room = max(window // _WINDOW_TOKENS_PER_RESULT_CHAR, 500)
        self._session.result_chars = min(self._session.config.limits.result_chars, room)

    def _report(self, cause: str) -> None:
        if self._session.emit:
            self._session.emit(PrefixChanged(cause))
