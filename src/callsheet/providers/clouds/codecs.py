"""Claude's and Gemini's protocols as the clouds serve them."""

from collections.abc import Sequence
from urllib.parse import quote

from callsheet.errors import UsageError
from callsheet.providers.anthropic.request import AnthropicCodec
from callsheet.providers.codec import Settings, bearer
from callsheet.providers.gemini.request import GeminiCodec
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

# Vertex has its own name for the older of Anthropic's versions.
_VERSIONS = {"2023-06-01": "vertex-2023-10-16"}


class BedrockClaudeCodec(AnthropicCodec):
    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        _refuse_provider_tools(provider_tools, "Bedrock")
        return super().tools(tools, provider_tools)


class VertexClaudeCodec(AnthropicCodec):
    """The model moves from the body to the path, and the version from a header to the body."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        method = "streamRawPredict" if settings.stream else "rawPredict"
        self.path = f"/publishers/anthropic/models/{quote(settings.model, safe='@')}:{method}"
        self._headers = AnthropicCodec(settings).headers("")
        version = self._headers.pop("anthropic-version")
        self._version = _VERSIONS.get(version, version)

    def headers(self, key: str) -> dict[str, str]:
        return self._headers | bearer(key)

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        _refuse_provider_tools(provider_tools, "Vertex", but="web_search")
        return super().tools(tools, provider_tools)

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        fields = super().opening(instructions, tools)
        del fields["model"]
        return {"anthropic_version": self._version, **fields}


class VertexGeminiCodec(GeminiCodec):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.path = "/publishers/google" + self.path.removeprefix("/v1beta")

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        fields = super().opening(instructions, tools)
        fields.pop("toolConfig", None)  # it holds only an option that Vertex refuses
        return fields


def _refuse_provider_tools(tools: Sequence[ProviderTool], cloud: str, but: str = "") -> None:
    if missing := [tool.kind for tool in tools if tool.kind != but]:
        raise UsageError(
            f"Claude on {cloud} has no {missing[0]} tool. "
            "Use 'anthropic', or give the agent a tool of your own."
        )
