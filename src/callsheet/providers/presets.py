"""The providers that a model's name can start with: their protocols, addresses and keys."""

import os
from dataclasses import dataclass, field
from pkgutil import resolve_name
from urllib.parse import SplitResult, urlsplit

from callsheet.errors import UsageError
from callsheet.providers import quirks
from callsheet.providers.codec import Codec, Settings
from callsheet.providers.quirks import Quirks

# Codecs are given by import path, so that a program loads only the protocol that it uses.
_ANTHROPIC = "callsheet.providers.anthropic.request:AnthropicCodec"
_CHAT = "callsheet.providers.chat.request:ChatCodec"
_GEMINI = "callsheet.providers.gemini.request:GeminiCodec"
_RESPONSES = "callsheet.providers.responses.request:ResponsesCodec"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server's URL and its API key, which may be empty."""

    provider: str
    url: SplitResult
    key: str = field(repr=False)

    def locate(self, path: str) -> SplitResult:
        """The base URL with a codec's path appended, and the query strings of both."""
        path, _, query = path.partition("?")
        query = "&".join(filter(None, (self.url.query, query)))
        return self.url._replace(path=self.url.path.rstrip("/") + path, query=query)


@dataclass(frozen=True, slots=True)
class Preset:
    """One provider. `url_variable` and `key_variables` name environment variables."""

    name: str
    codec_name: str
    quirks: Quirks
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    self_hosted: bool = False  # needs no key, and may be given as a bare host
    per_customer: bool = False  # has no default address, so `base_url` is only an example

    def codec(self, settings: Settings) -> Codec:
        codec: Codec = resolve_name(self.codec_name)(settings)
        return codec

    def endpoint(self, base_url: str | None, api_key: str | None) -> Endpoint:
        """As in the vendors' SDKs: an argument, then the environment, then the default."""
        base_url = base_url or os.environ.get(self.url_variable)
        if api_key is None:
            api_key = next(filter(None, map(os.environ.get, self.key_variables)), "")
        key = api_key.strip()
        if self.per_customer and not base_url:
            raise UsageError(
                f"No address for {self.name}. Set {self.url_variable} or pass base_url=, "
                f"like {self.base_url}."
            )
        if not (key or base_url or self.self_hosted):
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
            url = self._completed(base_url.strip())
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

    def _completed(self, base_url: str) -> SplitResult:
        """Add the default scheme, port and path, for providers whose users tend to omit them."""
        usual = urlsplit(self.base_url)
        if self.self_hosted and "://" not in base_url:
            url = urlsplit(f"http://{base_url}")
            if url.port is None:
                url = url._replace(netloc=f"{url.netloc}:{usual.port}")
        else:
            url = urlsplit(base_url)
        if (self.self_hosted or self.per_customer) and not url.path.strip("/"):
            return url._replace(path=usual.path)
        return url


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "anthropic",
            _ANTHROPIC,
            quirks.ANTHROPIC,
            base_url="https://api.anthropic.com",
            url_variable="ANTHROPIC_BASE_URL",
            key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ),
        Preset(
            "openai",
            _RESPONSES,
            quirks.OPENAI,
            base_url="https://api.openai.com/v1",
            url_variable="OPENAI_BASE_URL",
            key_variables=("OPENAI_API_KEY",),
        ),
        Preset(
            "openai-chat",
            _CHAT,
            quirks.OPENAI_CHAT,
            base_url="https://api.openai.com/v1",
            url_variable="OPENAI_BASE_URL",
            key_variables=("OPENAI_API_KEY",),
        ),
        Preset(
            "gemini",
            _GEMINI,
            quirks.GEMINI,
            base_url="https://generativelanguage.googleapis.com",
            url_variable="GOOGLE_GEMINI_BASE_URL",
            key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ),
        Preset(
            "azure",
            _RESPONSES,
            quirks.AZURE,
            base_url="https://RESOURCE.openai.azure.com/openai/v1",
            url_variable="AZURE_OPENAI_ENDPOINT",
            key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
            per_customer=True,
        ),
        Preset(
            "ollama",
            _CHAT,
            quirks.OLLAMA,
            base_url="http://localhost:11434/v1",
            url_variable="OLLAMA_HOST",
            key_variables=("OLLAMA_API_KEY",),
            self_hosted=True,
        ),
        Preset(
            "llama.cpp",
            _CHAT,
            quirks.LLAMA_CPP,
            base_url="http://localhost:8080/v1",
            url_variable="LLAMA_BASE_URL",
            key_variables=("LLAMA_API_KEY",),
            self_hosted=True,
        ),
        Preset(
            "vllm",
            _CHAT,
            quirks.VLLM,
            base_url="http://localhost:8000/v1",
            url_variable="VLLM_BASE_URL",
            key_variables=("VLLM_API_KEY",),
            self_hosted=True,
        ),
        Preset(
            "groq",
            _CHAT,
            quirks.GROQ,
            base_url="https://api.groq.com/openai/v1",
            url_variable="GROQ_BASE_URL",
            key_variables=("GROQ_API_KEY",),
        ),
        Preset(
            "mistral",
            _CHAT,
            quirks.MISTRAL,
            base_url="https://api.mistral.ai/v1",
            url_variable="MISTRAL_BASE_URL",
            key_variables=("MISTRAL_API_KEY",),
        ),
        Preset(
            "deepseek",
            _CHAT,
            quirks.DEEPSEEK,
            base_url="https://api.deepseek.com",
            url_variable="DEEPSEEK_BASE_URL",
            key_variables=("DEEPSEEK_API_KEY",),
        ),
        Preset(
            "openrouter",
            _CHAT,
            quirks.OPENROUTER,
            base_url="https://openrouter.ai/api/v1",
            url_variable="OPENROUTER_BASE_URL",
            key_variables=("OPENROUTER_API_KEY",),
        ),
    )
}
