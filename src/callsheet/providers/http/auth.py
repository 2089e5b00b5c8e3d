"""The key, headers and signature of a request, worked out again for each attempt."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from callsheet.concurrency.callbacks import call_slow
from callsheet.concurrency.threads import in_thread
from callsheet.errors import CallsheetError, UsageError
from callsheet.providers.errors import ProviderError

Key: TypeAlias = str | Callable[[], str | Awaitable[str]]
Headers: TypeAlias = (
    Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
)

_OURS = {"Content-Type": "application/json", "User-Agent": "callsheet"}
_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING = ("content-length", "transfer-encoding")
_CARRIES_KEY = ("authorization", "api-key")
_SECRET = re.compile(r"auth|key|token|secret|password|cookie|signature", re.IGNORECASE)
_MIN_SECRET_CHARS = 8  # a shorter key is a placeholder, and masking it would garble a message


@dataclass(frozen=True, slots=True)
class Target:
    """Where one attempt goes, its headers, and the credential chain that authorized it, if any."""

    url: str
    headers: Mapping[str, str] = field(repr=False)
    signer: "Credentials | None" = None

    def secrets(self) -> set[str]:
        """What errors must mask: secret headers' values, without a scheme like `Bearer`."""
        values = (value for name, value in self.headers.items() if _SECRET.search(name))
        secrets = (value.rpartition(" ")[2] for value in values)
        return {secret for secret in secrets if len(secret) >= _MIN_SECRET_CHARS}


class Credentials(Protocol):
    """A cloud's credential chain. Its methods may block, and are called from several threads."""

    def authorize(self, target: Target, body: bytes) -> Target:
        """`target` with a current token or signature."""
        ...

    def forget(self) -> bool:
        """Drop what is cached, since the server refused it. Returns whether that could help."""
        ...


class Authorizer:
    """Joins the protocol's headers, the user's, and the key or a cloud's credentials.

    Args:
        protocol_headers: Gives the headers that the protocol wants for a key.
        defaults: Headers from the environment, which `headers` override.
    """

    def __init__(
        self,
        url: str,
        protocol_headers: Callable[[str], Mapping[str, str]],
        key: Key,
        defaults: Mapping[str, str],
        headers: Headers,
        credentials: Credentials | None,
    ) -> None:
        self._url = url
        self._protocol_headers = protocol_headers
        self._key = key
        self._defaults = defaults
        self._headers = headers if callable(headers) else checked_headers(headers, "headers")
        self._credentials = credentials
        self.fixed: Target | None = None
        """The target of every attempt, if nothing about it can change."""
        if not (callable(key) or callable(headers) or credentials):
            self.fixed = self._joined(key, headers)

    async def target(self, body: bytes) -> Target:
        """The target of the next attempt to post `body`."""
        try:
            target = self.fixed or await self._ask()
            if self._credentials is None or _has_key(target):
                return target
            return await in_thread(self._credentials.authorize, target, body)
        except CallsheetError:
            raise
        except Exception as error:
            raise no_credentials(error, transient=isinstance(error, OSError)) from error

    async def renewed(self, refused: Target, body: bytes) -> Target | None:
        """A target with new credentials, or `None` if there are only those that were refused."""
        if refused.signer and not await in_thread(refused.signer.forget):
            return None
        target = await self.target(body)
        return None if target.headers == refused.headers else target

    async def _ask(self) -> Target:
        key = await call_slow(self._key) if callable(self._key) else self._key
        headers = await call_slow(self._headers) if callable(self._headers) else self._headers
        return self._joined(checked_key(key), headers)

    def _joined(self, key: str, headers: object) -> Target:
        joined: dict[str, tuple[str, str]] = {}
        given = checked_headers(headers, "headers")
        for layer in (_OURS, self._protocol_headers(key), self._defaults, given):
            for name, value in layer.items():
                if name.lower() == "anthropic-beta" and (earlier := joined.get(name.lower())):
                    value = f"{earlier[1]},{value}"  # the body relies on the betas that we name
                joined[name.lower()] = name, value
        return Target(self._url, dict(joined.values()))


def no_credentials(error: Exception, *, transient: bool) -> ProviderError:
    """The error for a key function or a credential chain that failed."""
    return ProviderError(
        f"No credentials could be had: {type(error).__name__}: {error}",
        kind="connection" if transient else "auth",
        retryable=transient,
    )


def checked_key(key: object) -> str:
    """The key without the blanks around it. The errors do not quote it."""
    if not isinstance(key, str):
        raise UsageError(
            f"api_key must be a str, or a function that returns one, not a {type(key).__name__}."
        )
    if not _fits_header(key.strip()):
        raise UsageError(
            "The API key holds a line break or a character outside ASCII. Copy it again."
        )
    return key.strip()


def checked_headers(headers: object, source: str) -> dict[str, str]:
    """A copy of `headers`. The errors name `source`, and quote nothing that could be a secret."""
    if not isinstance(headers, Mapping):
        raise UsageError(
            f"{source} must be a dict, or a function that returns one, "
            f"not a {type(headers).__name__}."
        )
    for name, value in headers.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise UsageError(f"A name in {source} is not a legal header name, like 'X-Team'.")
        if name.lower() in _FRAMING:
            raise UsageError(f"{source} cannot set {name}, which follows from the body.")
        if not (isinstance(value, str) and _fits_header(value.strip())):
            raise UsageError(f"{name} in {source} must be a str of ASCII with no line break.")
    return {name: value.strip() for name, value in headers.items()}


def _has_key(target: Target) -> bool:
    """Whether the user's own headers hold a key, so that a cloud's chain is not needed."""
    return any(name.lower() in _CARRIES_KEY for name in target.headers)


def _fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable()
