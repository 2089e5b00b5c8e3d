"""The providers that a model's name can start with, as rows of data."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from callsheet.errors import UsageError
from callsheet.providers.anthropic.request import AnthropicCodec
from callsheet.providers.chat.request import ChatCodec
from callsheet.providers.codec import Codec, Settings


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server, and the key to it, which may be empty."""

    provider: str
    url: SplitResult
    key: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    codec: Callable[[Settings], Codec]
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]

    def endpoint(self, base_url: str | None, api_key: str | None) -> Endpoint:
        """As in the vendors' SDKs: an argument, then the environment, then the default."""
        base_url = base_url or os.environ.get(self.url_variable)
        if api_key is None:
            api_key = next(filter(None, map(os.environ.get, self.key_variables)), "")
        key = api_key.strip()
        if not (key or base_url):
            raise UsageError(
                f"No API key for {self.name}. Set {self.key_variables[0]} or pass api_key=. "
                "A server given by base_url= needs none, and neither does the model 'local'."
            )
        if not (key.isascii() and key.isprintable()):
            raise UsageError(
                f"The API key for {self.name} holds a line break or a character outside ASCII. "
                "Copy it again."
            )
        return Endpoint(self.name, self._parse_url(base_url or self.base_url), key)

    def _parse_url(self, base_url: str) -> SplitResult:
        try:
            url = urlsplit(base_url.strip())
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable or "@" in url.netloc:
            # The URL is not repeated, as it may hold a password.
            raise UsageError(
                f"base_url (or {self.url_variable}) must be an http:// or https:// URL with no "
                f"user name or password, like {self.base_url}. Pass a key as api_key=."
            )
        return url


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "anthropic",
            AnthropicCodec,
            base_url="https://api.anthropic.com",
            url_variable="ANTHROPIC_BASE_URL",
            key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ),
        Preset(
            "openai-chat",
            ChatCodec,
            base_url="https://api.openai.com/v1",
            url_variable="OPENAI_BASE_URL",
            key_variables=("OPENAI_API_KEY",),
        ),
    )
}
