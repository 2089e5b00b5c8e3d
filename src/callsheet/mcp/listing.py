"""Reads a server's lists, page by page."""

import json
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import mcp_types as types
from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from callsheet.mcp.declarations import flaw_in
from callsheet.mcp.endpoint import Endpoint
from callsheet.text import JsonObject
from callsheet.tools.wording import quote

Page = TypeVar("Page", bound=types.PaginatedResult)

MAX_PAGES = 1000
_VERBATIM = "callsheet/tools"


async def all_pages(
    fetch: Callable[..., Awaitable[Page]], kind: str, endpoint: Endpoint
) -> list[Page]:
    """Every page of a list. If a cursor has expired, the spec says to begin again."""
    try:
        return await _follow_cursors(fetch, kind, endpoint)
    except MCPError as error:
        if error.code != types.INVALID_PARAMS:
            raise
    return await _follow_cursors(fetch, kind, endpoint)


async def _follow_cursors(
    fetch: Callable[..., Awaitable[Page]], kind: str, endpoint: Endpoint
) -> list[Page]:
    pages = [await fetch()]
    seen: set[str] = set()
    while (cursor := pages[-1].next_cursor) is not None:
        if cursor in seen or len(pages) == MAX_PAGES:
            why = "repeated a cursor" if cursor in seen else f"has over {MAX_PAGES} pages"
            endpoint.warn(f"{why} in its list of {kind}, so the list may be incomplete.")
            break
        seen.add(cursor)
        # By the spec an empty cursor is like any other. A server that means "no more" by it shows
        # that when it is followed, by refusing it or by starting over.
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if cursor or error.code != types.INVALID_PARAMS:
                raise
            break
        if not cursor and page == pages[0]:
            break
        pages.append(page)
    return pages


async def list_tools(client: Client, endpoint: Endpoint) -> tuple[list[Any], float]:
    """Every entry of the tool list, valid or not, and the seconds until the list expires."""
    try:
        pages = await all_pages(client.list_tools, "tools", endpoint)
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND or client.server_capabilities.tools:
            raise
        return [], math.inf  # it has only resources or prompts
    entries = [entry for page in pages for entry in (page.meta or {})[_VERBATIM]]
    if endpoint.url and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
        entries = [entry for entry in entries if _has_valid_headers(entry, endpoint)]
    return entries, min(_lifetime(page, client) for page in pages)


def _lifetime(page: types.ListToolsResult, client: Client) -> float:
    """Zero means stale at once, unless the server announces changes or predates lifetimes."""
    if page.ttl_ms:
        return page.ttl_ms / 1000
    tools = client.server_capabilities.tools
    is_announced = tools is not None and tools.list_changed
    return (
        math.inf if is_announced or client.protocol_version not in MODERN_PROTOCOL_VERSIONS else 0
    )


def _has_valid_headers(entry: Any, endpoint: Endpoint) -> bool:
    """The spec forbids offering a tool whose arguments cannot be copied into headers as it asks."""
    if _uses_headers(entry) and (fault := find_invalid_x_mcp_header(entry["inputSchema"])):
        endpoint.warn(f"has a tool {quote(entry['name'])}, set aside: {fault}.")
        return False
    return True


def _uses_headers(entry: Any) -> bool:
    return not flaw_in(entry) and '"x-mcp-header"' in json.dumps(entry.get("inputSchema"))


async def keep_verbatim(message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
    """Middleware that moves a page's entries into `_meta`, where the SDK does not validate them.

    The SDK would refuse the whole page for one invalid entry. We set aside only that tool.
    """
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(entries := result.get("tools"), list):
        return result
    # The SDK must still see the tools whose arguments it has to copy into HTTP headers.
    for_sdk = [
        {"name": entry["name"], "inputSchema": entry["inputSchema"] | {"type": "object"}}
        for entry in entries
        if _uses_headers(entry)
    ]
    return {**result, "tools": for_sdk, "_meta": {_VERBATIM: entries}}
