"""A conversation as a Messages request."""

from base64 import b64encode
from collections.abc import Sequence

from callsheet.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.anthropic.reply import AnthropicDecoder
from callsheet.providers.backend import Choice
from callsheet.providers.codec import Settings
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name
from callsheet.tools.provider_tool import ProviderTool

DEFAULT_MAX_TOKENS = 16_000

_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # the later one refuses every sampling parameter
_THINKING = ("thinking", "redacted_thinking")


class AnthropicCodec:
    """The API joins consecutive user messages itself, so none is ever encoded again."""

    path = "/v1/messages"
    history_field = "messages"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def headers(self, key: str) -> dict[str, str]:
        fields = {*self.opening(None, []), *self.settings.extra}
        samples = fields & {"temperature", "top_p", "top_k"}
        headers = {"anthropic-version": _VERSION_WITH_SAMPLING if samples else _VERSION}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        return headers

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        return [_definition(tool) for tool in tools]

    def enforces(self, choice: Choice) -> bool:
        return self.settings.traits.enforces(choice)

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        fields = {
            "model": self.settings.model,
            "max_tokens": self.settings.max_tokens or DEFAULT_MAX_TOKENS,
            "temperature": self.settings.temperature,
            "stream": self.settings.stream or None,
            "tools": tools or None,
            "system": instructions if instructions and instructions.strip() else None,
            "messages": [],
        }
        return {name: value for name, value in fields.items() if value is not None}

    def choice(self, choice: Choice) -> JsonObject:
        """The protocol has no way to name a subset, other than one required tool."""
        if choice.mode == "none":
            return {"tool_choice": {"type": "none"}}
        wire: JsonObject = {"type": "auto"}
        if choice.mode == "required":
            single = len(choice.names) == 1
            wire = {"type": "tool", "name": choice.names[0]} if single else {"type": "any"}
        if not choice.parallel:
            wire["disable_parallel_tool_use"] = True
        return {} if wire == {"type": "auto"} else {"tool_choice": wire}

    def prompt(self, prompt: Prompt) -> list[JsonObject]:
        return [{"role": "user", "content": _content(prompt.text, prompt.images)}]

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        calls = iter(reply.calls)
        blocks = []
        for block in reply.native:
            if block["type"] != "tool_use":
                blocks.append(block)
            elif call := next(calls, None):
                blocks.append(block | _tool_use(call))
        return _assistant(blocks)

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        return _assistant([{"type": "text", "text": reply.text}, *map(_tool_use, reply.calls)])

    def results(self, results: Results) -> list[JsonObject]:
        blocks = [_tool_result(result) for result in results.results]
        return [{"role": "user", "content": blocks}] if blocks else []

    def decoder(self) -> AnthropicDecoder:
        return AnthropicDecoder()


def _definition(tool: Definition) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def _assistant(blocks: list[JsonObject]) -> list[JsonObject]:
    """The API refuses blank text, a message that ends in thinking, and an empty message."""
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    while blocks and blocks[-1]["type"] in _THINKING:
        blocks.pop()
    return [{"role": "assistant", "content": blocks}] if blocks else []


def _tool_use(call: ToolCall) -> JsonObject:
    name = legal_name(call.name)
    return {"type": "tool_use", "id": call.id, "name": name, "input": call.arguments}


def _tool_result(result: ToolResult) -> JsonObject:
    block: JsonObject = {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": _content(result.text, result.images),
    }
    if result.is_error:
        block["is_error"] = True
    return block


def _content(text: str, images: Sequence[Image]) -> str | list[JsonObject]:
    if not images:
        return text if text.strip() else "(empty)"
    words = [{"type": "text", "text": text}] if text.strip() else []
    return [*words, *map(_image, images)]


def _image(image: Image) -> JsonObject:
    data = b64encode(image.data).decode()
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": image.media_type, "data": data},
    }
