"""Sends model requests over HTTP, and retries transient failures."""

import asyncio
import io
import random
import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

from callsheet.concurrency.threads import in_thread
from callsheet.events import Retrying
from callsheet.messages import Reply
from callsheet.providers.backend import Listener
from callsheet.providers.converse.failures import by_name
from callsheet.providers.errors import REMEDIES, ProviderError, failure_in_status
from callsheet.providers.http import network
from callsheet.providers.http.auth import Authorizer, Target
from callsheet.providers.http.sessions import Sessions
from callsheet.providers.reader import ReplyReader

if TYPE_CHECKING:
    from ssl import SSLContext

    import aiohttp
    from yarl import URL

FIRST_DELAY = 0.5
MAX_DELAY = 8.0
MAX_RETRY_AFTER = 60.0

_CONNECT_SECONDS = 30.0
_LARGE_BODY_BYTES = 2**20  # aiohttp wants a larger body as a file, to send it in pieces
_MAX_ERROR_BYTES = 2**16
_MAX_REASON_CHARS = 600
_EXPIRED = re.compile(r"expired|security token", re.IGNORECASE)  # AWS says so with a 403

_CERTIFICATE_REMEDY = (
    "If a private certificate authority or an inspecting proxy issued the certificate, "
    "set SSL_CERT_FILE to a PEM file with that authority's root."
)


class Transport:
    """Posts to one URL, from any number of threads and event loops.

    Args:
        url: The URL for messages and for the choice of a proxy. `authorizer` has the final one.
        direct: Whether to ignore the environment's proxy.
    """

    def __init__(
        self,
        url: SplitResult,
        authorizer: Authorizer,
        *,
        direct: bool,
        retries: int,
        timeout: float,
    ) -> None:
        self._url = url
        self._authorizer = authorizer
        self._direct = direct
        self._retries = retries
        self._timeout = timeout
        self._sessions = Sessions()
        self._tls: SSLContext | None = None

    async def request(
        self, body: bytes, new_reader: Callable[[str], ReplyReader], listener: Listener
    ) -> Reply:
        """Post `body` and read the reply. `new_reader` makes a reader for a content type."""
        attempt, may_renew = 1, True
        sent: list[Target] = []
        refusal: ProviderError | None = None  # of credentials that may only have expired
        while True:
            try:
                sent.append(target := await self._target(body, sent, refusal))
                if refusal:
                    listener(Retrying("The credentials were refused, and renewed", attempt, 0.0))
                return await self._attempt(target, body, new_reader, listener)
            except ProviderError as error:
                failure, refusal = error, None
            if may_renew and _may_have_expired(failure):
                may_renew, refusal = False, failure
                continue
            delay = _backoff(attempt) if failure.retry_after is None else failure.retry_after
            if not failure.retryable or attempt > self._retries or delay > MAX_RETRY_AFTER:
                # Raised outside `except`, so that no chained exception can reveal the key.
                raise self._final_error(failure, attempt, sent)
            listener(Retrying(_reason(failure, sent), attempt, delay))
            await asyncio.sleep(delay)
            attempt += 1

    async def aclose(self) -> None:
        await self._sessions.aclose()

    async def _target(
        self, body: bytes, sent: list[Target], refusal: ProviderError | None
    ) -> Target:
        """The next attempt's target. Raises `refusal` again if no other credentials can be had."""
        if (fixed := self._authorizer.fixed) and not refusal:
            return fixed
        try:
            async with asyncio.timeout(self._timeout):
                if refusal is None:
                    return await self._authorizer.target(body)
                if renewed := await self._authorizer.renewed(sent[-1], body):
                    return renewed
                raise refusal
        except TimeoutError:
            reason = f"Getting the credentials stalled (timeout={self._timeout:g})"
            raise ProviderError(reason, kind="connection", retryable=True) from None

    async def _attempt(
        self,
        target: Target,
        body: bytes,
        new_reader: Callable[[str], ReplyReader],
        listener: Listener,
    ) -> Reply:
        import aiohttp

        try:
            # One timer covers the upload and each gap between chunks. aiohttp's own timeouts
            # would miss a stalled upload.
            async with (
                asyncio.timeout(self._timeout) as stall,
                await self._post(target, body) as response,
            ):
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

    async def _post(self, target: Target, body: bytes) -> "aiohttp.ClientResponse":
        if self._tls is None and self._url.scheme == "https":
            self._tls = await in_thread(network.tls_context)
        session = await self._sessions.get(self._new_session)
        data = io.BytesIO(body) if len(body) > _LARGE_BODY_BYTES else body
        # The key is not among the session's headers, as those are sent to a proxy too.
        return await session.post(
            _parsed(target.url), data=data, headers=target.headers, allow_redirects=False
        )

    def _new_session(self) -> "aiohttp.ClientSession":
        import aiohttp

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=self._tls or True, socket_factory=network.keepalive_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )

    @cached_property
    def _proxy(self) -> str | None:
        """Looked up once, since aiohttp's `trust_env` doubles the cost of every request."""
        return None if self._direct else network.proxy_for(self._url)

    def _connection_failure(self, error: Exception) -> ProviderError:
        import aiohttp

        if isinstance(error, TimeoutError):
            reason = f"The connection stalled (timeout={self._timeout:g})"
        elif isinstance(error, aiohttp.ClientHttpProxyError):  # its full text has the proxy's URL
            reason = f"The proxy refused the connection: HTTP {error.status} {error.message}"
        elif isinstance(error, aiohttp.ClientResponseError):
            reason = f"The connection failed: {error.message}"
        elif isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
            return ProviderError("base_url or the proxy's URL is not valid", kind="connection")
        elif isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = error.certificate_error
            reason = f"The certificate is not trusted: {getattr(cause, 'verify_message', cause)}"
            return _CertificateError(reason, kind="connection")
        else:
            reason = f"The connection failed: {error}"
        permanent = isinstance(error, aiohttp.ClientSSLError)
        return ProviderError(reason, kind="connection", retryable=not permanent)

    def _final_error(
        self, failure: ProviderError, attempts: int, sent: list[Target]
    ) -> ProviderError:
        url = urlsplit(sent[-1].url) if sent else self._url
        tries = f" after {attempts} attempts" if attempts > 1 else ""
        wait = f" It asks for a wait of {failure.retry_after:.0f} s." if failure.retry_after else ""
        remedy = (
            _CERTIFICATE_REMEDY
            if isinstance(failure, _CertificateError)
            else REMEDIES[failure.kind]
        )
        return ProviderError(
            f"The request to {url.netloc}{url.path} failed{tries}. "
            f"{_reason(failure, sent)}.{wait} {remedy}{self._about_proxy() if sent else ''}",
            kind=failure.kind,
            status=failure.status,
            retryable=failure.retryable,
            retry_after=failure.retry_after,
        )

    def _about_proxy(self) -> str:
        """A proxy's own refusal looks like the server's, so every error says that there was one."""
        if not self._proxy:
            return ""
        host = self._proxy.partition("://")[2].rpartition("@")[2].rstrip("/")  # no password
        return (
            f" The request went through the proxy {host} ({self._url.scheme.upper()}_PROXY), "
            f"which may be the cause. To go around it, add {self._url.hostname} to NO_PROXY."
        )


class _CertificateError(ProviderError):
    """The server's certificate failed verification."""


@lru_cache(256)
def _parsed(url: str) -> "URL":
    """Parse a URL and keep its escapes, which a signature covers. Only raw text is escaped."""
    import aiohttp
    from yarl import URL

    try:
        return URL(url, encoded=bool(re.fullmatch(r"[!-~]+", url)))
    except ValueError:
        raise aiohttp.InvalidURL(url) from None


def _may_have_expired(failure: ProviderError) -> bool:
    return failure.status == 401 or (failure.status == 403 and bool(_EXPIRED.search(str(failure))))


def _reason(failure: ProviderError, sent: list[Target]) -> str:
    """The server's message as one short, printable line without any secret that it was sent."""
    text = str(failure)
    secrets = {secret for target in sent for secret in target.secrets()}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[key]")
    line = " ".join(text.split())[:_MAX_REASON_CHARS]
    return "".join(filter(str.isprintable, line)).rstrip(".")


async def _failure(response: "aiohttp.ClientResponse") -> ProviderError:
    try:
        body = await response.content.readexactly(_MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        body = shorter.partial
    failure = failure_in_status(response.status, response.headers, body)
    name = response.headers.get("x-amzn-errortype")
    return by_name(failure, name) if name else failure


def _backoff(attempt: int) -> float:
    return min(FIRST_DELAY * 2.0 ** min(attempt - 1, 16), MAX_DELAY) * random.uniform(0.5, 1)
