"""A conversation as a Messages request."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace

from callsheet.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.anthropic.reply import CONTAINER, PROVIDER_CALLS, AnthropicDecoder
from callsheet.providers.anthropic.tools import tool_list
from callsheet.providers.backend import Choice
from callsheet.providers.codec import Callers, Settings, program_callers
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name
from callsheet.tools.provider_tool import ProviderTool

DEFAULT_MAX_TOKENS = 16_000

_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # the later one refuses every sampling parameter
_THINKING = ("thinking", "redacted_thinking")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class AnthropicCodec:
    """The API joins consecutive user messages itself, so none is ever encoded again."""

    path = "/v1/messages"
    history_field = "messages"

    def __init__(self, settings: Settings) -> None:
        self.settings = _tolerating_edits(settings) if settings.traits.binds_thinking else settings

    def headers(self, key: str) -> dict[str, str]:
        fields = {*self.opening(None, []), *self.settings.extra}
        samples = fields & {"temperature", "top_p", "top_k"}
        headers = {"anthropic-version": _VERSION_WITH_SAMPLING if samples else _VERSION}
        if self.settings.traits.binds_thinking:
            headers["anthropic-beta"] = _BINDING_BETA
        if key:
            headers["Authorization"] = f"Bearer {key}"
        return headers

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        return tool_list(tools, provider_tools)

    def enforces(self, choice: Choice) -> bool:
        return self.settings.traits.enforces(choice)

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        """One cache mark follows the conversation; another ends the prefix that all runs share."""
        mark = self.settings.extra.get("cache_control", {"type": "ephemeral"})
        system = [{"type": "text", "text": instructions}] if (instructions or "").strip() else []
        fields = {
            "model": self.settings.model,
            "max_tokens": self.settings.max_tokens or DEFAULT_MAX_TOKENS,
            "temperature": self.settings.temperature,
            "stream": self.settings.stream or None,
            "cache_control": mark,
            "tools": (tools if system else _cached(tools, mark)) or None,
            "system": _cached(system, mark) or None,
            "messages": [],
        }
        return {name: value for name, value in fields.items() if value is not None}

    def choice(self, choice: Choice) -> JsonObject:
        """The protocol has no way to name a subset, other than one required tool."""
        choice = self.settings.traits.accepted(choice)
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
        goes_on = reply.calls or reply.stop == "pause"
        for block in reply.native if goes_on else _without_unanswered(reply.native):
            if block["type"] not in ("tool_use", CONTAINER):
                blocks.append(block)
            elif block["type"] == "tool_use" and (call := next(calls, None)):
                blocks.append(block | _tool_use(call) | {"input": block["input"]})
        return _assistant(blocks)

    def continuation(self, reply: Reply) -> JsonObject:
        """The container in which code last ran, with its files and any paused work."""
        last = reply.native[-1] if reply.native else {}
        return {"container": last["id"]} if last.get("type") == CONTAINER and "id" in last else {}

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        return _assistant([{"type": "text", "text": reply.text}, *map(_tool_use, reply.calls)])

    def callers(self, reply: Reply) -> Callers:
        uses = (block for block in reply.native if block["type"] == "tool_use")
        return program_callers(reply.calls, uses)

    def results(self, results: Results, callers: Callers) -> list[JsonObject]:
        blocks = [
            _tool_result(_for_program(result) if result.call_id in callers else result)
            for result in results.results
        ]
        return [{"role": "user", "content": blocks}] if blocks else []

    def decoder(self) -> AnthropicDecoder:
        return AnthropicDecoder()


def _tolerating_edits(settings: Settings) -> Settings:
    """Have the API drop thinking made under other tools or instructions, and not answer 400.

    These models think adaptively by default, so saying so changes nothing else.
    """
    thinking = settings.extra.get("thinking") or {"type": "adaptive"}
    if not isinstance(thinking, dict) or thinking.get("type") == "disabled":
        return settings
    thinking = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}} | thinking
    return replace(settings, extra={**settings.extra, "thinking": thinking})


def _cached(blocks: Sequence[JsonObject], mark: JsonObject | None) -> Sequence[JsonObject]:
    return [*blocks[:-1], {"cache_control": mark} | blocks[-1]] if blocks and mark else blocks


def _without_unanswered(blocks: list[JsonObject]) -> list[JsonObject]:
    """The API refuses a call of its own tools that a finished turn left without a result."""
    answered = {block.get("tool_use_id") for block in blocks}
    return [b for b in blocks if b["type"] not in PROVIDER_CALLS or b.get("id") in answered]


def _assistant(blocks: list[JsonObject]) -> list[JsonObject]:
    """The API refuses blank text, a message that ends in thinking, and an empty message."""
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    while blocks and blocks[-1]["type"] in _THINKING:
        blocks.pop()
    return [{"role": "assistant", "content": blocks}] if blocks else []


def _tool_use(call: ToolCall) -> JsonObject:
    name = legal_name(call.name)
    return {"type": "tool_use", "id": call.id, "name": name, "input": call.arguments}


def _for_program(result: ToolResult) -> ToolResult:
    """A program takes only text."""
    if not result.images:
        return result
    note = "(To see this result's images, call the tool directly.)"
    return replace(result, text=f"{result.text}\n{note}", images=())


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
