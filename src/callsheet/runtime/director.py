"""The model's side of an agent: what it is offered and may call in each turn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from callsheet.errors import UsageError
from callsheet.providers.backend import FREE, Choice, Prefix
from callsheet.providers.model import Model, backend_of
from callsheet.runtime.bounds import read_result
from callsheet.runtime.choices import ToolChoice, Wish, choice_for, is_met, named_in, read_wish
from callsheet.runtime.menu import Menu
from callsheet.runtime.rules import Rules
from callsheet.runtime.session import Session
from callsheet.text import digest
from callsheet.tools.context import Context
from callsheet.tools.results import as_text
from callsheet.tools.tool import Tool

_CACHED_OFFERS = 32


@dataclass(frozen=True, slots=True)
class Offer:
    """A prefix, with what is needed to tell it from another and to size it."""

    prefix: Prefix
    names: frozenset[str]
    digest: str
    chars: int


class Director:
    """Shared by all of an agent's runs, so that each prefix is encoded once."""

    def __init__(
        self,
        model: Model,
        rules: Rules,
        instructions: str | None,
        tool_choice: ToolChoice | Callable[[Context[Any]], ToolChoice],
        parallel: bool,
    ) -> None:
        if not isinstance(instructions, str | None):
            raise UsageError("instructions takes one string.")

        backend = backend_of(model)

        @lru_cache(_CACHED_OFFERS)
        def offer(menu: Menu, hidden: tuple[Tool, ...], pinned: tuple[Tool, ...]) -> Offer:
            tools = menu.definitions(hidden, pinned, natively=backend.defers_tools)
            shown = as_text(
                [[t.name, t.description, t.parameters] for t in tools if not t.deferred]
            )
            return Offer(
                backend.prefix(instructions, tools, rules.provider_tools),
                frozenset(tool.name for tool in tools),
                digest(instructions, shown),
                len(instructions or "") + len(shown),
            )

        self.backend = backend
        self.model_name = model.name
        self._offer = offer
        self._parallel = parallel
        self._tool_choice = tool_choice
        tools = rules.inventory.fixed.tools
        is_tool = any(tool_choice in (tool, tool.__wrapped__) for tool in tools)
        self._is_per_turn = callable(tool_choice) and not (is_tool or isinstance(tool_choice, Tool))
        # Mistakes are reported now, where they can be.
        if rules.provider_tools:
            offer(rules.latest_menu, (), ())
        if not (self._is_per_turn or rules.inventory.toolsets):
            read_wish(tool_choice, rules.latest_menu.catalog)

    async def plan(self, session: Session) -> tuple[Offer, Choice]:
        """The prefix and the choice of the next request."""
        menu = session.menu = await session.rules.menu()
        wish, lapses = self._wish(session)
        if wish == "auto" and self._parallel and not menu.gated:
            return self._offer(menu, (), ()), FREE
        # A provider can force or allow only a tool whose definition it has.
        pinned = tuple(tool for tool in named_in(wish, menu.catalog) if tool in menu.deferred)
        unlisted = () if self.backend.defers_tools else menu.deferred.difference(pinned)
        hidden = await session.unavailable(tool for tool in menu.gated if tool not in unlisted)
        if lapses and wish != "auto" and is_met(wish, session.state):
            wish = "auto"
        choice = choice_for(wish, menu.catalog, hidden, self._parallel)
        return self._offer(menu, hidden, pinned), _with_our_tools(choice, session)

    def _wish(self, session: Session) -> tuple[Wish, bool]:
        """What the application wants of this turn, and whether forcing lapses once it is met."""
        given: Any = self._tool_choice
        if session.state.tool_choice:
            return session.state.tool_choice, True
        if self._is_per_turn:
            given = given(session.context) or "auto"
        return read_wish(given, session.catalog), not self._is_per_turn


def _with_our_tools(choice: Choice, session: Session) -> Choice:
    """No narrowing keeps the model from giving its answer or reading on in a result."""
    ours = (session.rules.output.tool.name,) if session.rules.output else ()
    if choice.mode == "none" and ours:
        return replace(choice, mode="auto", names=ours)
    if choice.mode == "auto" and choice.names:
        paging = (read_result.name,) if session.state.has_previews else ()
        return replace(choice, names=(*choice.names, *paging, *ours))
    return choice
