"""The model's side of a run: what each request offers, and sending it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar

from callsheet.concurrency.callbacks import call_quick
from callsheet.errors import UsageError
from callsheet.events import PrefixChanged
from callsheet.journal.records import Offered, Prompted
from callsheet.messages import Prompt
from callsheet.providers.backend import FREE, Choice, Conversation, Prefix
from callsheet.providers.errors import ProviderError
from callsheet.providers.model import Model, backend_of
from callsheet.runtime import compaction, telemetry
from callsheet.runtime.builtins import preload, read_result, withdraw_waiting_call
from callsheet.runtime.calls.batch import Batch
from callsheet.runtime.calls.turn import Turn
from callsheet.runtime.config import RunConfig, ToolView
from callsheet.runtime.limits import Budget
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
from callsheet.tools.context import Context, accepts
from callsheet.tools.provider_tool import ProviderTool
from callsheet.tools.results import as_text
from callsheet.tools.tool import Tool

_CACHED_PREFIXES = 256  # instructions may differ from tenant to tenant
_WINDOW_TOKENS_PER_RESULT_CHAR = 4  # so that one turn's results fill under half of the window


ModelSpec: TypeAlias = Model | str
T = TypeVar("T")
PerRequest: TypeAlias = T | Callable[[Context[Any]], T | Awaitable[T]]


@dataclass(frozen=True, slots=True)
class RequestPrefix:
    """The instructions and tools that begin a request to `model`, with their digest and size."""

    model: Model
    encoded: Prefix
    names: frozenset[str]
    digest: str
    chars: int


class RequestPlanner:
    """Decides which model each request goes to, and what it offers and allows.

    It is shared by all of an agent's runs, so that each prefix is encoded once.
    """

    def __init__(
        self,
        model: PerRequest[ModelSpec],
        config: RunConfig,
        instructions: PerRequest[str | None],
        tool_choice: ToolChoice | Callable[[Context[Any]], ToolChoice],
        parallel: bool,
    ) -> None:
        for name, given in (("model", model), ("instructions", instructions)):
            if callable(given) and not accepts(given, 1):
                raise UsageError(f"A function given as {name} must take one argument, the ctx.")
        self._models: dict[ModelSpec, Model] = {}
        self._model = model if callable(model) else self._open(model)
        self._instructions = instructions if callable(instructions) else _checked(instructions)
        self._prefix = lru_cache(_CACHED_PREFIXES)(partial(_encode, config.provider_tools))
        self._config = config
        self._parallel = parallel
        self._tool_choice = tool_choice
        tools = config.inventory.fixed.tools
        is_tool = any(tool_choice in (tool, tool.__wrapped__) for tool in tools)
        self._is_per_turn = callable(tool_choice) and not (is_tool or isinstance(tool_choice, Tool))
        # Mistakes are reported now, where they can be.
        if isinstance(self._model, Model):
            Budget(config.limits).check_priced(self._model.name)
            if config.provider_tools:
                self._prefix(self._model, None, config.latest_view, (), (), False)
        if not (self._is_per_turn or config.inventory.toolsets):
            read_tool_choice(tool_choice, config.latest_view.catalog)

    def may_read_deps(self) -> bool:
        """Whether a request can depend on the run's deps."""
        is_dynamic = self._is_per_turn or callable(self._model) or callable(self._instructions)
        return is_dynamic or bool(self._config.latest_view.gated)

    async def model_for(self, session: Session) -> Model:
        """The model of the next request."""
        if not callable(self._model):
            return self._model
        chosen = await call_quick(self._model, session.context())
        return chosen if isinstance(chosen, Model) else self._open(chosen)

    async def plan(self, session: Session) -> tuple[RequestPrefix, Choice]:
        """The prefix and the choice of the next request."""
        view = session.view = await session.config.view()
        model, instructions = await self.model_for(session), self._instructions
        if callable(instructions):
            instructions = _checked(await call_quick(instructions, session.context()))
        # Once offered, the tool that withdraws calls stays, so that the prefix changes only once.
        may_withdraw = session.state.has_detached
        wanted, lapses = self._wanted(session)
        if wanted == "auto" and self._parallel and not view.gated:
            return self._prefix(model, instructions, view, (), (), may_withdraw), FREE
        # A provider can force or allow only a tool whose definition it has.
        pinned = tuple(tool for tool in named_in(wanted, view.catalog) if tool in view.deferred)
        unlisted = () if backend_of(model).defers_tools else view.deferred.difference(pinned)
        hidden = await session.unavailable(tool for tool in view.gated if tool not in unlisted)
        if lapses and wanted != "auto" and is_met(wanted, session.state):
            wanted = "auto"
        choice = choice_for(wanted, view.catalog, hidden, self._parallel)
        prefix = self._prefix(model, instructions, view, hidden, pinned, may_withdraw)
        return prefix, _with_builtins(choice, session)

    async def aclose(self) -> None:
        """Close the agent's model, and those that a function has named."""
        for model in list(self._models.values()):
            await model.aclose()

    def _open(self, spec: ModelSpec) -> Model:
        if spec not in self._models:
            self._models[spec] = spec if isinstance(spec, Model) else Model(spec)
        return self._models[spec]

    def _wanted(self, session: Session) -> tuple[StoredToolChoice, bool]:
        """What the application wants of this turn, and whether forcing lapses once it is met."""
        given: Any = self._tool_choice
        if session.state.tool_choice:
            return session.state.tool_choice, True
        if self._is_per_turn:
            given = given(session.context()) or "auto"
        return read_tool_choice(given, session.catalog), not self._is_per_turn


def _checked(instructions: object) -> str | None:
    if not isinstance(instructions, str | None):
        raise UsageError("instructions takes one string, or a function of ctx that returns one.")
    return instructions


def _encode(
    provider_tools: Sequence[ProviderTool],
    model: Model,
    instructions: str | None,
    view: ToolView,
    hidden: tuple[Tool, ...],
    pinned: tuple[Tool, ...],
    may_withdraw: bool,
) -> RequestPrefix:
    backend = backend_of(model)
    if view.given.instructions:
        instructions = "\n\n".join(filter(None, [instructions, *view.given.instructions]))
    tools = view.definitions(
        hidden, pinned, natively=backend.defers_tools, may_withdraw=may_withdraw
    )
    shown = as_text([[t.name, t.description, t.parameters] for t in tools if not t.deferred])
    return RequestPrefix(
        model,
        backend.prefix(instructions, tools, provider_tools),
        frozenset(tool.name for tool in tools),
        digest(instructions, shown),
        len(instructions or "") + len(shown),
    )


def _with_builtins(choice: Choice, session: Session) -> Choice:
    """Keep the built-in tools callable when tools are restricted."""
    ours = (session.config.output.tool.name,) if session.config.output else ()
    if choice.mode == "none" and ours:
        return replace(choice, mode="auto", names=ours)
    if choice.mode == "auto" and choice.names:
        paging = (read_result.name,) if session.state.has_previews else ()
        withdrawing = (withdraw_waiting_call.name,) if session.state.detached else ()
        return replace(choice, names=(*choice.names, *paging, *withdrawing, *ours))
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
        self._model: Model | None = None

    async def prepare(self) -> Model:
        """Find out which model is next, since results are cut to fit its context window."""
        return self._use(await self._planner.model_for(self._session))

    async def add_user_prompt(self, prompt: Prompt, message_id: str | None = None) -> None:
        """Record what the user says, after any deferred tools that it seems to call for."""
        try:
            if self._session.view.deferred and not backend_of(await self.prepare()).defers_tools:
                await preload(self._session, prompt)
        finally:
            self._session.record(Prompted(prompt, message_id=message_id))

    async def ask(self, nudge: str | None, forced: Choice | None, previous: Batch | None) -> Turn:
        """Make a request and record its reply. The turn's calls are under way."""
        session = self._session
        prefix, choice = await self._planner.plan(session)
        self._use(prefix.model)
        self._switch_to(prefix)
        self._add_nudge(nudge, forced or choice, prefix)
        if self._window and compaction.is_due(session.state, prefix.chars, self._window):
            await self._compact(prefix, self._window)
        while True:
            try:
                return await self._request(prefix, previous)
            except ProviderError as error:
                if error.kind != "context_length":
                    raise
                window = compaction.tokens_in(session.state, prefix.chars) * 3 // 4
                if not await self._compact(prefix, min(window, self._window or window)):
                    raise

    async def _request(self, prefix: RequestPrefix, previous: Batch | None) -> Turn:
        session = self._session
        self._conversation = self._conversation or prefix.encoded.converse()
        await session.commit()
        turn, began = Turn(session, self.choice, previous=previous), time.monotonic()
        try:
            with telemetry.request_span(session, prefix.model.name) as replied:
                messages = session.state.messages
                replied(
                    reply := await self._conversation.reply(messages, self.choice, turn.on_event)
                )
            turn.conclude(reply, time.monotonic() - began)
        except BaseException as error:
            try:
                if isinstance(error, asyncio.CancelledError):
                    turn.keep_text()
            finally:
                await turn.close()
            raise
        return turn

    def _use(self, model: Model) -> Model:
        if model is not self._model:
            self._session.budget.check_priced(model.name)
            self._model, self._window = model, None
            self._session.result_chars = self._session.config.limits.result_chars
            if window := backend_of(model).context_tokens:
                self._fit(window)
        return model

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

    async def _compact(self, prefix: RequestPrefix, window: int) -> bool:
        if not await compaction.compact(self._session, backend_of(prefix.model), window):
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
