"""The providers that a model's name can start with: their protocols, addresses and keys."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from urllib.parse import SplitResult, urlsplit

from callsheet.errors import UsageError
from callsheet.providers import quirks
from callsheet.providers.clouds import aws, google
from callsheet.providers.codec import Codec, Settings
from callsheet.providers.http.auth import Credentials, Key, checked_headers, checked_key
from callsheet.providers.http.network import is_this_machine
from callsheet.providers.quirks import Quirks

# Codecs are given by import path, so that a program loads only the protocol that it uses.
_ANTHROPIC = "callsheet.providers.anthropic.request:AnthropicCodec"
_CHAT = "callsheet.providers.chat.request:ChatCodec"
_GEMINI = "callsheet.providers.gemini.request:GeminiCodec"
_RESPONSES = "callsheet.providers.responses.request:ResponsesCodec"
_CONVERSE = "callsheet.providers.converse.request:ConverseCodec"
_BEDROCK_CLAUDE = "callsheet.providers.clouds.codecs:BedrockClaudeCodec"
_VERTEX_CLAUDE = "callsheet.providers.clouds.codecs:VertexClaudeCodec"
_VERTEX_GEMINI = "callsheet.providers.clouds.codecs:VertexGeminiCodec"

_ANTHROPIC_HEADERS = {"ANTHROPIC_CUSTOM_HEADERS": ""}
_OPENAI_HEADERS = {
    "OPENAI_ORG_ID": "OpenAI-Organization",
    "OPENAI_PROJECT_ID": "OpenAI-Project",
    "OPENAI_CUSTOM_HEADERS": "",
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server's URL, and what its requests are authorized with.

    Attributes:
        origin: Who can be sent this model's replies verbatim. Servers that share a protocol do not
            accept each other's signatures and extra fields.
        key: The API key, which may be empty.
        headers: Those that the environment asks for.
        credentials: A cloud's chain, used in place of a key.
        direct: Whether the server is one's own on this machine, which no proxy can reach.
    """

    origin: str
    url: SplitResult
    key: Key = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    credentials: Credentials | None
    direct: bool

    def locate(self, path: str) -> SplitResult:
        """The base URL with a codec's path appended, and the query strings of both."""
        path, _, query = path.partition("?")
        query = "&".join(filter(None, (self.url.query, query)))
        return self.url._replace(path=self.url.path.rstrip("/") + path, query=query)


@dataclass(frozen=True, slots=True)
class Preset:
    """One provider.

    Attributes:
        base_url: The default address. `REGION` in it stands for the AWS region.
        url_variable: The environment variable with another address.
        key_variables: The variables that may hold the key, in the order in which they are tried.
        header_variables: For each variable, the header that it sets. A variable with `""` holds
            any number of headers, as lines of `Name: value`.
        chain: The import path of what makes a cloud's `Credentials` for a URL.
        self_hosted: It needs no key, and may be given as a bare host.
        per_customer: It has no default address, so `base_url` is only an example.
        completes_path: An address without a path gets the default's.
        many_makers: It serves models that cannot read each other's reasoning and ids.
    """

    name: str
    codec_name: str
    quirks: Quirks
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    header_variables: Mapping[str, str] = field(default_factory=dict)
    chain: str | None = None
    self_hosted: bool = False
    per_customer: bool = False
    completes_path: bool = False
    many_makers: bool = False

    def codec(self, settings: Settings) -> Codec:
        codec: Codec = resolve_name(self.codec_name)(settings)
        return codec

    def endpoint(self, base_url: str | None, api_key: Key | None, model: str = "") -> Endpoint:
        """As in the vendors' SDKs: an argument, then the environment, then the default."""
        base_url = base_url or self._url_in_environment()
        key = self._key_in_environment() if api_key is None else api_key
        if not callable(key):
            key = checked_key(key)
        uses_chain = bool(self.chain) and api_key is None and not key
        if self.per_customer and not base_url:
            raise UsageError(
                f"No address for {self.name}. Set {self.url_variable} or pass base_url=, "
                f"like {self.base_url}."
            )
        if not (key or base_url or self.self_hosted or uses_chain):
            variable = "".join(f"Set {name} or pass" for name in self.key_variables[:1]) or "Pass"
            raise UsageError(
                f"No API key for {self.name}. {variable} api_key=. "
                "A server given by base_url= needs none, and neither does the model 'local'."
            )
        url = self._parse_url(self._address(base_url, has_key=not uses_chain))
        return Endpoint(
            f"{self.name}@{url.hostname}" + (f"/{model}" if self.many_makers else ""),
            url,
            key,
            self._headers_in_environment(),
            resolve_name(self.chain)(url) if self.chain and uses_chain else None,
            direct=self.self_hosted and is_this_machine(url),
        )

    def _url_in_environment(self) -> str | None:
        return os.environ.get(self.url_variable)

    def _key_in_environment(self) -> Key:
        """A key is read once. A token expires, so it is read again for each attempt."""
        variable = next(filter(os.environ.get, self.key_variables), None)
        if variable is None:
            return ""
        first, address = checked_key(os.environ[variable]), self._url_in_environment()

        def current() -> str:
            # If the address has changed too, the new token is meant for another server.
            same_server = self._url_in_environment() == address
            return (same_server and os.environ.get(variable)) or first

        return current if "TOKEN" in variable else first

    def _headers_in_environment(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for variable, name in self.header_variables.items():
            if value := os.environ.get(variable):
                lines = (line.partition(":") for line in value.split("\n") if ":" in line)
                found = {name: value} if name else {left.strip(): right for left, _, right in lines}
                headers |= checked_headers(found, variable)
        return headers

    def _address(self, base_url: str | None, *, has_key: bool) -> str:
        if self.name == "vertex":
            claude = self.codec_name == _VERTEX_CLAUDE
            return google.address(base_url and base_url.strip(), claude=claude, has_key=has_key)
        if not base_url and "REGION" in self.base_url:
            return self.base_url.replace("REGION", aws.region())
        return base_url or self.base_url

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
        return url._replace(netloc=url.netloc.lower())

    def _completed(self, base_url: str) -> SplitResult:
        """Add the default scheme, port and path, for providers whose users tend to omit them."""
        usual = urlsplit(self.base_url)
        if self.self_hosted and "://" not in base_url:
            url = urlsplit(f"http://{base_url}")
            if url.port == 443 or (url.port is None and url.hostname == "ollama.com"):
                url = url._replace(scheme="https")  # or else the key would go out in the clear
            elif url.port is None:
                url = url._replace(netloc=f"{url.netloc}:{usual.port}")
        else:
            url = urlsplit(base_url)
        completes = self.self_hosted or self.per_customer or self.completes_path
        if completes and not url.path.strip("/"):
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
            header_variables=_ANTHROPIC_HEADERS,
        ),
        Preset(
            "openai",
            _RESPONSES,
            quirks.OPENAI,
            base_url="https://api.openai.com/v1",
            url_variable="OPENAI_BASE_URL",
            key_variables=("OPENAI_API_KEY",),
            header_variables=_OPENAI_HEADERS,
        ),
        Preset(
            "openai-chat",
            _CHAT,
            quirks.OPENAI_CHAT,
            base_url="https://api.openai.com/v1",
            url_variable="OPENAI_BASE_URL",
            key_variables=("OPENAI_API_KEY",),
            header_variables=_OPENAI_HEADERS,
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
            chain="callsheet.providers.clouds.azure:credentials",
            per_customer=True,
        ),
        Preset(
            "bedrock",
            _CONVERSE,
            quirks.BEDROCK,
            base_url="https://bedrock-runtime.REGION.amazonaws.com",
            url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
            key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
            chain="callsheet.providers.clouds.aws:converse_credentials",
            many_makers=True,
        ),
        Preset(
            "bedrock-messages",
            _BEDROCK_CLAUDE,
            quirks.CLAUDE_ON_CLOUDS,
            base_url="https://bedrock-mantle.REGION.api.aws/anthropic",
            url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            key_variables=("AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_AWS_API_KEY"),
            header_variables=_ANTHROPIC_HEADERS,
            chain="callsheet.providers.clouds.aws:messages_credentials",
        ),
        Preset(
            "vertex",
            _VERTEX_GEMINI,
            quirks.GEMINI,
            base_url="https://aiplatform.googleapis.com",
            url_variable="GOOGLE_VERTEX_BASE_URL",
            key_variables=(),
            chain="callsheet.providers.clouds.google:GoogleCredentials",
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
            completes_path=True,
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

_CLAUDE_ON_VERTEX = replace(
    PRESETS["vertex"],
    codec_name=_VERTEX_CLAUDE,
    quirks=quirks.CLAUDE_ON_CLOUDS,
    url_variable="ANTHROPIC_VERTEX_BASE_URL",
    header_variables=_ANTHROPIC_HEADERS,
    many_makers=True,
)


def preset_for(provider: str, model: str) -> Preset:
    """On Vertex, the model's name decides the protocol."""
    is_claude = provider == "vertex" and model.lower().startswith("claude")
    return _CLAUDE_ON_VERTEX if is_claude else PRESETS[provider]
