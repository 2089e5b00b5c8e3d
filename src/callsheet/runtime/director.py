"""The model's side of an agent: its prefixes, and what it may call in each turn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from callsheet.errors import UsageError
from callsheet.providers.backend import Backend, Choice, Prefix
from callsheet.runtime.bounds import read_result
from callsheet.runtime.choices import ToolChoice, choice_for, is_met, read_wish
from callsheet.runtime.offers import definitions
from callsheet.runtime.rules import Rules
from callsheet.runtime.session import Session
from callsheet.tools.context import Context
from callsheet.tools.tool import Tool

_CACHED_PREFIXES = 32


class Director:
    """Shared by all of an agent's runs. It has a prefix for each set of unavailable tools."""

    def __init__(
        self,
        backend: Backend,
        rules: Rules,
        instructions: str | None,
        tool_choice: ToolChoice | Callable[[Context[Any]], ToolChoice],
        parallel: bool,
    ) -> None:
        if not isinstance(instructions, str | None):
            raise UsageError("instructions takes one string.")
        catalog = self._catalog = rules.catalog

        def encode(hidden: tuple[Tool, ...]) -> Prefix:
            return backend.prefix(instructions, definitions(catalog, hidden), rules.provider_tools)

        self.prefix = lru_cache(_CACHED_PREFIXES)(encode)
        if rules.provider_tools:  # a model that lacks one is a mistake to report at once
            self.prefix(())
        self._parallel = parallel
        self._per_turn: Callable[[Context[Any]], ToolChoice] | None = None
        self._wish = read_wish("auto", catalog)
        if callable(tool_choice) and not self._is_tool(tool_choice):
            self._per_turn = tool_choice
        else:
            self._wish = read_wish(tool_choice, catalog)  # type: ignore[arg-type]

    def choice(self, session: Session, hidden: Sequence[Tool]) -> Choice:
        state = session.state
        if self._per_turn and state.tool_choice is None:
            wish = read_wish(self._per_turn(session.context) or "auto", self._catalog)
        else:
            wish = state.tool_choice or self._wish
            wish = "auto" if wish != "auto" and is_met(wish, state) else wish
        choice = choice_for(wish, self._catalog, lambda tool: tool not in hidden, self._parallel)
        if choice.mode == "none" and (output := session.rules.output):
            return replace(choice, mode="auto", names=(output.tool.name,))
        if choice.mode == "auto" and choice.names:
            own = [tool for tool in self._catalog.tools if tool.is_builtin]
            names = [tool.name for tool in own if tool is not read_result or state.has_previews]
            return replace(choice, names=(*choice.names, *names))
        return choice

    def _is_tool(self, function: object) -> bool:
        return any(function in (tool, tool.__wrapped__) for tool in self._catalog.tools)
