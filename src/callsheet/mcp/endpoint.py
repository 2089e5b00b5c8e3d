"""A server's command or URL, and the redaction of its secrets from messages."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, urlsplit

from callsheet.errors import UsageError
from callsheet.mcp.oauth_options import read_oauth

log = logging.getLogger("callsheet")

_MIN_SECRET_CHARS = 6  # masking "1" or "true" would only garble messages
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[ -~]*", re.ASCII)


class Endpoint:
    """The validated arguments that locate a server. `str()` gives its name for messages."""

    def __init__(
        self,
        name: str | None,
        command: Sequence[str | os.PathLike[str]] | None,
        url: str | None,
        env: Mapping[str, str] | None,
        cwd: str | os.PathLike[str] | None,
        headers: Mapping[str, str] | None,
        oauth: object = False,
    ) -> None:
        if (command is None) == (url is None):
            raise UsageError("An MCP server needs either a command or a url, and not both.")
        self.oauth = read_oauth(oauth)
        if (env or cwd) if command is None else (headers or self.oauth is not None):
            raise UsageError("env and cwd go with a command, and headers and oauth with a url.")
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise UsageError("name must be a string that is not blank.")
        if not isinstance(cwd, str | os.PathLike | None):
            raise UsageError("cwd must be a path.")
        self.name, self.url, self.cwd = name, url, cwd
        self.command = [] if command is None else _command(command)
        self.env = _strings(env, "env")
        self.headers = _headers(headers)
        if self.oauth is not None and "authorization" in map(str.lower, self.headers):
            raise UsageError("Give either oauth or an Authorization header, and not both.")
        address = urlsplit("") if url is None else _address(url)
        self.label = name or address.hostname or Path(self.command[0]).name
        self._secrets = [
            *self.env.values(),
            *self.headers.values(),
            *(value.rpartition(" ")[2] for value in self.headers.values()),  # after "Bearer"
            *(value for _, value in parse_qsl(address.query)),
            address.password or "",
            (self.oauth or {}).get("client_secret", ""),
        ]
        self._warned: set[str] = set()

    def __str__(self) -> str:
        return f"MCP server {self.label!r}"

    def redact(self, text: str) -> str:
        """Remove our secrets and any terminal control characters from the server's text."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= _MIN_SECRET_CHARS:
                text = text.replace(secret, "[redacted]")
        return "".join(char for char in text if char.isprintable() or char in "\n\t")

    def warn(self, problem: str) -> None:
        """Log a problem, unless it has been logged before."""
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning("%s %s", self, self.redact(problem))


def _command(command: object) -> list[str]:
    if isinstance(command, list | tuple) and command and command[0]:
        words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
        if all(isinstance(word, str) for word in words):
            return words
    raise UsageError('command must be a list of strings, like ["npx", "-y", "some-server"].')


def _strings(given: object, what: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{what} must map names to strings.")
    for key, value in (given or {}).items():
        if not isinstance(value, str):
            raise UsageError(f"{what}: the value of {key!r} must be a string.")
    return dict(given or {})


def _headers(given: object) -> dict[str, str]:
    headers = {key: value.strip() for key, value in _strings(given, "headers").items()}
    for key, value in headers.items():
        if not _HEADER.fullmatch(f"{key}\n{value}"):
            raise UsageError(f"headers: {key!r} must be a plain name with one line of ASCII.")
    return headers


def _address(url: object) -> SplitResult:
    try:
        address = urlsplit(str(url))
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address
    except ValueError:
        pass
    raise UsageError("url must be an address like https://example.com/mcp.")
