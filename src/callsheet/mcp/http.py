"""The Streamable HTTP transport."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

_TIMEOUT = httpx2.Timeout(30, read=None)  # a tool's own timeout bounds the wait for its answer
_EVENT_BYTES = 64 * 2**20  # the SDK's default is too small for a screenshot
_REPORTED = (401, 403, 408, 413, 429, 502, 503, 504)


class HTTPFailure(httpx2.RequestError):
    """An HTTP error status. The SDK's own error does not keep it."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}")
        self.status = response.status_code
        self.header_names = list(response.headers)


class _Client(httpx2.AsyncClient):
    """Raises `HTTPFailure`. A response hook would do so before OAuth could answer a 401."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if response.status_code in _REPORTED:
            await response.aclose()
            raise HTTPFailure(response)
        return response


@asynccontextmanager
async def over_http(
    url: str, headers: Mapping[str, str], auth: httpx2.Auth | None
) -> AsyncIterator[Any]:
    async with (
        _Client(headers=headers, auth=auth, timeout=_TIMEOUT) as client,
        streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
