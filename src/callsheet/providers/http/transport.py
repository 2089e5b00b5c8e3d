"""Sends model requests over HTTP, and retries transient failures."""

import asyncio
import io
import random
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

from callsheet.events import Retrying
from callsheet.messages import Reply
from callsheet.providers.backend import Listener
from callsheet.providers.errors import REMEDIES, ProviderError, failure_in_status
from callsheet.providers.http.sessions import Sessions
from callsheet.providers.reader import ReplyReader

if TYPE_CHECKING:
    import aiohttp

FIRST_DELAY = 0.5
MAX_DELAY = 8.0
MAX_RETRY_AFTER = 60.0

_CONNECT_SECONDS = 30.0
_LARGE_BODY_BYTES = 2**20  # aiohttp wants a larger body as a file, to send it in pieces
_MAX_ERROR_BYTES = 2**16
_MAX_REASON_CHARS = 600
_MIN_SECRET_CHARS = 8  # a shorter key is a placeholder, and masking it would garble the message


class Transport:
    """Posts to one URL, from any number of threads and event loops."""

    def __init__(
        self,
        url: SplitResult,
        headers: dict[str, str],
        *,
        secret: str,
        retries: int,
        timeout: float,
    ) -> None:
        self._url = url
        self._address = url.geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "callsheet", **headers}
        self._secret = secret
        self._retries = retries
        self._timeout = timeout
        self._sessions = Sessions()

    async def request(
        self, body: bytes, new_reader: Callable[[str], ReplyReader], listener: Listener
    ) -> Reply:
        """Post `body` and read the reply. `new_reader` makes a reader for a content type."""
        attempt = 1
        while True:
            try:
                return await self._attempt(body, new_reader, listener)
            except ProviderError as error:
                failure = error
            delay = _backoff(attempt) if failure.retry_after is None else failure.retry_after
            if not failure.retryable or attempt > self._retries or delay > MAX_RETRY_AFTER:
                # Raised outside `except`, so that no chained exception can reveal the key.
                raise self._final_error(failure, attempt)
            listener(Retrying(self._reason(failure), attempt, delay))
            await asyncio.sleep(delay)
            attempt += 1

    async def aclose(self) -> None:
        await self._sessions.aclose()

    async def _attempt(
        self, body: bytes, new_reader: Callable[[str], ReplyReader], listener: Listener
    ) -> Reply:
        import aiohttp

        try:
            # One timer covers the upload and each gap between chunks. aiohttp's own timeouts
            # would miss a stalled upload.
            async with asyncio.timeout(self._timeout) as stall, await self._post(body) as response:
                if response.status >= 300:
                    raise await _failure(response)
                reader = new_reader(response.headers.get("Content-Type", ""))
                while not response.content.at_eof():
                    if not response.content.is_eof():
                        stall.reschedule(asyncio.get_running_loop().time() + self._timeout)
                    for delta in reader.feed(await response.content.readany()):
                        listener(delta)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError) as error:
            raise self._connection_failure(error) from None
        deltas, reply = reader.finish()
        for delta in deltas:
            listener(delta)
        return reply

    async def _post(self, body: bytes) -> "aiohttp.ClientResponse":
        session = await self._sessions.get(self._new_session)
        data = io.BytesIO(body) if len(body) > _LARGE_BODY_BYTES else body
        # The key is not among the session's headers, as those are sent to a proxy too.
        return await session.post(
            self._address, data=data, headers=self._headers, allow_redirects=False
        )

    def _new_session(self) -> "aiohttp.ClientSession":
        import aiohttp

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )

    @cached_property
    def _proxy(self) -> str | None:
        """Looked up once, since aiohttp's `trust_env` doubles the cost of every request."""
        from urllib.request import getproxies, proxy_bypass

        proxy = getproxies().get(self._url.scheme)
        if not proxy or proxy_bypass(self._url.netloc):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _connection_failure(self, error: Exception) -> ProviderError:
        import aiohttp

        if isinstance(error, TimeoutError):
            reason = f"The connection stalled (timeout={self._timeout:g})"
        elif isinstance(error, aiohttp.ClientResponseError):
            reason = f"The connection failed: {error.message}"  # its full text has the proxy's URL
        elif isinstance(error, aiohttp.InvalidURL):
            return ProviderError("base_url or the proxy's URL is not valid", kind="connection")
        else:
            reason = f"The connection failed: {error}"
        permanent = isinstance(error, aiohttp.ClientSSLError)
        return ProviderError(reason, kind="connection", retryable=not permanent)

    def _reason(self, failure: ProviderError) -> str:
        """The server's words as one short, printable line without the key."""
        text = str(failure)
        if len(self._secret) >= _MIN_SECRET_CHARS:
            text = text.replace(self._secret, "[key]")
        line = " ".join(text.split())[:_MAX_REASON_CHARS]
        return "".join(filter(str.isprintable, line)).rstrip(".")

    def _final_error(self, failure: ProviderError, attempts: int) -> ProviderError:
        tries = f" after {attempts} attempts" if attempts > 1 else ""
        wait = f" It asks for a wait of {failure.retry_after:.0f} s." if failure.retry_after else ""
        return ProviderError(
            f"The request to {self._url.netloc}{self._url.path} failed{tries}. "
            f"{self._reason(failure)}.{wait} {REMEDIES[failure.kind]}",
            kind=failure.kind,
            status=failure.status,
            retryable=failure.retryable,
            retry_after=failure.retry_after,
        )


async def _failure(response: "aiohttp.ClientResponse") -> ProviderError:
    try:
        body = await response.content.readexactly(_MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        body = shorter.partial
    return failure_in_status(response.status, response.headers, body)


def _backoff(attempt: int) -> float:
    return min(FIRST_DELAY * 2.0 ** min(attempt - 1, 16), MAX_DELAY) * random.uniform(0.5, 1)
