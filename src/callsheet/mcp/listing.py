"""Reads a server's lists, page by page."""

import json
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import mcp_types as types
from mcp import Client
from mcp.client import MCPMessage, SendNext

from callsheet.mcp.declarations import flaw_in
from callsheet.mcp.endpoint import Endpoint
from callsheet.text import JsonObject

Page = TypeVar("Page", bound=types.PaginatedResult)

MAX_PAGES = 1000
_VERBATIM = "callsheet/tools"


async def all_pages(
    fetch: Callable[..., Awaitable[Page]], kind: str, endpoint: Endpoint
) -> list[Page]:
    """Follow a list's cursors to its end. An empty string is a cursor like any other."""
    pages = [await fetch()]
    seen: set[str] = set()
    while (cursor := pages[-1].next_cursor) is not None:
        if cursor in seen or len(pages) == MAX_PAGES:
            why = "repeated a cursor" if cursor in seen else f"has over {MAX_PAGES} pages"
            endpoint.warn(f"{why} in its list of {kind}, so the list may be incomplete.")
            break
        seen.add(cursor)
        pages.append(await fetch(cursor=cursor))
    return pages


async def list_tools(client: Client, endpoint: Endpoint) -> tuple[list[Any], float]:
    """Every entry of the tool list, valid or not, and the seconds until the list expires."""
    pages = await all_pages(client.list_tools, "tools", endpoint)
    entries = [entry for page in pages for entry in (page.meta or {})[_VERBATIM]]
    # A TTL of zero is only the default of servers that set none, so it is read as no expiry.
    return entries, min(page.ttl_ms / 1000 or math.inf for page in pages)


async def keep_verbatim(message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
    """Middleware that moves a page's entries into `_meta`, where the SDK does not validate them.

    The SDK would refuse the whole page for one invalid entry. We set aside only that tool.
    """
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(entries := result.get("tools"), list):
        return result
    # The SDK must still see the tools whose arguments it has to copy into HTTP headers.
    for_sdk = [e for e in entries if not flaw_in(e) and '"x-mcp-header"' in json.dumps(e)]
    return {**result, "tools": for_sdk, "_meta": {_VERBATIM: entries}}
