"""Definitions on demand, on any provider. They travel in messages, so the prefix never changes."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from callsheet.concurrency.threads import in_thread
from callsheet.errors import ToolError
from callsheet.journal.records import Loaded, Prompted
from callsheet.messages import Prompt, ToolCall
from callsheet.runtime.job import job_of
from callsheet.runtime.roles import builtin
from callsheet.text import clean_json
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.results import as_text
from callsheet.tools.tool import Tool, tool

if TYPE_CHECKING:
    from callsheet.runtime.session import Session

_MATCHES = 5
_PRELOAD_CHARS = 6_000


@builtin
@tool(effect="read")
async def search_tools(ctx: Context[Any], query: str) -> str:
    """Find more tools. Many are not listed, so search before deciding that you cannot do something.

    Args:
        query: A few words on what the tool should do, or its name.
    """
    session = job_of(ctx).session
    found = await _search(session, query)
    session.record(Loaded(tuple(match.full_name for match in found)))
    return listing(found, session.catalog) if found else "No tool matches. Try other words."


@builtin
@tool(effect="read")
async def call_tool(name: str, arguments: dict[str, Any]) -> None:
    """Call a tool that is not listed, once you have been shown its definition.

    Args:
        name: The tool's name.
        arguments: Its arguments, as its own schema describes them.
    """
    # Any other use is unwrapped before it reaches the pipeline.
    raise ToolError("Give the name of the tool to call, not call_tool.", fixable=True)


def target_of(call: ToolCall) -> ToolCall | None:
    """The call that a sound `call_tool` stands for."""
    name, arguments = call.arguments.get("name"), call.arguments.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = clean_json(json.loads(arguments))
    # Arguments beside `arguments` would be lost, and the tool would run without them.
    if not (isinstance(arguments, dict) and call.arguments.keys() <= {"name", "arguments"}):
        return None
    return replace(call, name=name, arguments=arguments) if isinstance(name, str) else None


async def preload(session: "Session", prompt: Prompt) -> None:
    """Show the best matches for a prompt ahead of it, which usually saves a search."""
    found = await _search(session, prompt.text)
    new = [match for match in found if match.full_name not in session.state.loaded]
    if shown := fitting(new, session.catalog, _PRELOAD_CHARS):
        session.record(Loaded(tuple(match.full_name for match in shown)))
        session.record(Prompted(Prompt(listing(shown, session.catalog)), by_user=False))


def listing(tools: Iterable[Tool], catalog: Catalog) -> str:
    entries = (_entry(match, catalog) for match in tools)
    return "\n".join(["You can call these tools with call_tool:", *entries])


def fitting(tools: Iterable[Tool], catalog: Catalog, chars: int) -> list[Tool]:
    """As many of `tools` as can be listed in `chars`, earlier ones first."""
    chosen = []
    for match in tools:
        if (size := len(_entry(match, catalog))) <= chars:
            chosen.append(match)
            chars -= size
    return chosen


def _entry(match: Tool, catalog: Catalog) -> str:
    shown = catalog.definition(match)
    return as_text(
        {"name": shown.name, "description": shown.description, "parameters": shown.parameters}
    )


async def _search(session: "Session", query: str) -> list[Tool]:
    menu = session.menu
    left_out = {*await session.unavailable(menu.gated), *(set(menu.given.tools) - menu.deferred)}
    ranked = await in_thread(lambda: menu.index.search(query, _MATCHES + len(left_out)))
    return [match for match in ranked if match not in left_out][:_MATCHES]
