"""The Streamable HTTP transport."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

_TIMEOUT = httpx2.Timeout(30, read=None)  # a tool's own timeout bounds the wait for its answer
_EVENT_BYTES = 64 * 2**20  # the SDK's default is too small for a screenshot
_REFUSALS = (401, 403, 429, 502, 503, 504)


class Refused(httpx2.RequestError):
    """An HTTP error status, raised from a hook because the SDK's own error does not keep it."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    hooks = {"response": [_check_status]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT, event_hooks=hooks) as client,
        streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _check_status(response: httpx2.Response) -> None:
    if response.status_code in _REFUSALS:
        raise Refused(response.status_code)
