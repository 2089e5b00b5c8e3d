"""Which tools a model is offered, and the encoded prefix that offers them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from callsheet.concurrency.callbacks import call_quick
from callsheet.providers.backend import Backend, Prefix
from callsheet.runtime.bounds import read_result
from callsheet.runtime.session import Session
from callsheet.tools.catalog import Catalog
from callsheet.tools.definition import Definition
from callsheet.tools.tool import Tool

_CACHED_PREFIXES = 32

log = logging.getLogger("callsheet")


class Offers:
    """An agent's prefixes: one for each set of tools that its runs find unavailable."""

    def __init__(self, backend: Backend, instructions: str | None, catalog: Catalog) -> None:
        def encode(hidden: tuple[Tool, ...]) -> Prefix:
            return backend.prefix(instructions, definitions(catalog, hidden))

        self.prefix = lru_cache(_CACHED_PREFIXES)(encode)


def catalog_of(tools: Iterable[Callable[..., Any]]) -> Catalog:
    """`read_result` is there from the start: adding it on demand would change the prefix."""
    given = Catalog(tools).tools
    return Catalog([*given, read_result] if given else [])


def definitions(catalog: Catalog, hidden: Sequence[Tool] = ()) -> list[Definition]:
    return [
        replace(catalog.definition(tool), standby=True)
        if tool is read_result
        else catalog.definition(tool)
        for tool in catalog.tools
        if tool not in hidden
    ]


async def is_available(tool: Tool, session: Session) -> bool:
    if tool.options.available is None:
        return True
    try:
        return bool(await call_quick(tool.options.available, session.context))
    except Exception:
        log.exception("The `available` check of %s raised, so the tool is hidden", tool.full_name)
        return False


async def unavailable_tools(session: Session) -> tuple[Tool, ...]:
    gated = session.rules.gated
    return tuple([tool for tool in gated if not await is_available(tool, session)])


async def available_tools(session: Session) -> list[Tool]:
    hidden = (*await unavailable_tools(session), read_result)
    return [tool for tool in session.rules.catalog.tools if tool not in hidden]
