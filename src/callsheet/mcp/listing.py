"""Reading a server's list of tools, page by page and as it was sent."""

import json
import math
from typing import Any

from mcp import Client
from mcp.client import MCPMessage, SendNext

from callsheet.mcp.declarations import flaw_in
from callsheet.mcp.endpoint import Endpoint
from callsheet.text import JsonObject

MAX_PAGES = 1000
_VERBATIM = "callsheet/tools"


async def read(client: Client, endpoint: Endpoint) -> tuple[list[Any], float]:
    """Every entry, sound or not, and the seconds for which the list holds."""
    entries: list[Any] = []
    cursor: str | None = None
    seen: set[str] = set()
    while True:
        page = await client.list_tools(cursor=cursor)
        entries += (page.meta or {})[_VERBATIM]
        if not (cursor := page.next_cursor):
            break
        if cursor in seen or len(seen) + 1 == MAX_PAGES:
            why = "repeated a cursor" if cursor in seen else f"has over {MAX_PAGES} pages"
            endpoint.warn(f"{why} in its list of tools, so the list may be incomplete.")
            break
        seen.add(cursor)
    # Zero is what a server says when it has given the matter no thought.
    return entries, page.ttl_ms / 1000 if page.ttl_ms else math.inf


async def keep_verbatim(message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
    """Carry the entries around the SDK's check, which refuses a whole page for one of them."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(entries := result.get("tools"), list):
        return result
    # The SDK must still see the tools whose arguments it has to copy into HTTP headers.
    for_sdk = [e for e in entries if not flaw_in(e) and '"x-mcp-header"' in json.dumps(e)]
    return {**result, "tools": for_sdk, "_meta": {_VERBATIM: entries}}
