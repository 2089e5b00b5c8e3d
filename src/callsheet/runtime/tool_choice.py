"""`tool_choice`: what the model may call in a turn, and holding it to that."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

from callsheet.errors import UsageError
from callsheet.journal.state import RunState
from callsheet.providers.backend import Choice
from callsheet.runtime.builtins import is_builtin
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool
from callsheet.tools.wording import listing

ToolChoice: TypeAlias = str | Tool | Sequence[str | Callable[..., Any]]
"""`"auto"`, `"required"`, `"none"`, one tool that must be called, or a list of those allowed."""

StoredToolChoice: TypeAlias = str | tuple[str, ...]
"""A `ToolChoice` with its tools by full name, as it is stored."""

_MODES: Final = ("auto", "required", "none")


def read_tool_choice(given: object, catalog: Catalog) -> StoredToolChoice:
    """Check what the application gave as `tool_choice`."""
    if given == "required" and not catalog.tools:
        raise UsageError("tool_choice='required' needs tools that run here. Give the agent some.")
    if isinstance(given, str) and given in _MODES:
        return given
    if isinstance(given, list | tuple | set | frozenset):
        return tuple(sorted(_find(item, catalog).full_name for item in given)) or "none"
    return _find(given, catalog).full_name


def named_in(wanted: StoredToolChoice, catalog: Catalog) -> list[Tool]:
    """The tools that a choice forces or allows by name."""
    names = () if wanted in _MODES else [wanted] if isinstance(wanted, str) else wanted
    return list(filter(None, map(catalog.find, names)))


def choice_for(
    wanted: StoredToolChoice, catalog: Catalog, hidden: Sequence[Tool], parallel: bool
) -> Choice:
    """The choice to send, given that the `hidden` tools are not available now."""
    for mode in _MODES:
        if wanted == mode:
            return Choice(mode, parallel=parallel)
    names = tuple(
        catalog.wire_name(tool) for tool in named_in(wanted, catalog) if tool not in hidden
    )
    if isinstance(wanted, str):  # a tool that is not available yet is forced once it is
        return Choice("required" if names else "auto", names, parallel)
    return Choice("auto" if names else "none", names, parallel)


def is_met(wanted: StoredToolChoice, state: RunState) -> bool:
    """Whether a choice that forces a call has had it since the user last spoke."""
    return bool(state.called) if wanted == "required" else wanted in state.called


def in_words(choice: Choice) -> str:
    """The choice as an instruction, for a provider that cannot enforce it."""
    names = ", ".join(choice.names)
    if choice.mode == "none":
        return "Answer now, without calling a tool."
    if choice.mode == "required":
        rule = f"Call {names or 'a tool'} now."
    else:
        rule = f"For now, call no tools other than these: {names}." if names else ""
    return rule if choice.parallel else f"{rule} Make at most one call in each reply.".lstrip()


def objection(choice: Choice, name: str, position: int) -> str | None:
    """Why the call at `position`, counted from 1, goes against `choice`, if it does."""
    if choice.mode == "none":
        return "no tool may be called in this turn"
    if choice.names and name not in choice.names:
        return f"only {', '.join(choice.names)} may be called in this turn"
    if position > 1 and not choice.parallel:
        return "a reply may make only one call. Make this one again if you still need it"
    return None


def _find(given: object, catalog: Catalog) -> Tool:
    name = given.full_name if isinstance(given, Tool) else getattr(given, "__name__", given)
    if tool := catalog.find(str(name)):
        return tool
    names = listing([tool.full_name for tool in catalog.tools if not is_builtin(tool)])
    raise UsageError(
        f"tool_choice has {name!r}, which is no tool of this agent. "
        f"Give 'auto', 'required', 'none', or one or a list of: {names}."
    )
