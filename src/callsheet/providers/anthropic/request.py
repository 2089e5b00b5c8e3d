"""Encodes a Messages request."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace

from callsheet.errors import UsageError
from callsheet.messages import Image, Part, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.anthropic.reply import CONTAINER, PROVIDER_CALLS, AnthropicDecoder
from callsheet.providers.backend import Choice
from callsheet.providers.codec import (
    EMPTY_TEXT,
    THINKING_BUDGETS,
    Callers,
    Settings,
    bearer,
    program_callers,
    without_none,
)
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name
from callsheet.tools.provider_tool import ProviderTool

_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # the later one refuses every sampling parameter
_ANSWER_TOKENS = 16_000  # what the default `max_tokens` leaves after a budget for thinking
_THINKING = ("thinking", "redacted_thinking")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"

# For each provider tool, the version that the most models support. Its `type` option overrides it.
_TOOL_VERSIONS = {
    "web_search": "web_search_20250305",
    "web_fetch": "web_fetch_20250910",
    "code_execution": "code_execution_20250825",
}
_VERSION_THAT_CALLS_TOOLS = "code_execution_20260120"
_SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}


class AnthropicCodec:
    """Consecutive user messages are sent as they are, since the API joins them itself."""

    path = "/v1/messages"
    history_field = "messages"

    def __init__(self, settings: Settings) -> None:
        settings = _with_max_tokens(settings.with_fields(effort_fields(settings)))
        self.settings = (
            _allow_prefix_changes(settings) if settings.traits.binds_thinking else settings
        )

    def headers(self, key: str) -> dict[str, str]:
        fields = {*self.opening(None, []), *self.settings.extra}
        samples = fields & {"temperature", "top_p", "top_k"}
        headers = {"anthropic-version": _VERSION_WITH_SAMPLING if samples else _VERSION}
        if self.settings.traits.binds_thinking:
            headers["anthropic-beta"] = _BINDING_BETA
        return headers | bearer(key)

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        return _tool_list(tools, provider_tools)

    def enforces(self, choice: Choice) -> bool:
        return self.settings.traits.enforces(choice)

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        """Sets two cache breakpoints.

        The top-level one moves along with the conversation. The other ends the tools and
        instructions, which all runs share.
        """
        cache_control = self.settings.extra.get("cache_control", {"type": "ephemeral"})
        system = [{"type": "text", "text": instructions}] if (instructions or "").strip() else []
        fields = {
            "model": self.settings.model,
            "max_tokens": self.settings.max_tokens,
            "temperature": self.settings.temperature,
            "stream": self.settings.stream or None,
            "cache_control": cache_control,
            "tools": (tools if system else _with_breakpoint(tools, cache_control)) or None,
            "system": _with_breakpoint(system, cache_control) or None,
            "messages": [],
        }
        return without_none(**fields)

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
        return [{"role": "user", "content": _content(prompt.parts)}]

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        calls = iter(reply.calls)
        blocks = []
        continues = reply.calls or reply.stop == "pause"
        for block in reply.native if continues else _without_unanswered(reply.native):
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


def effort_fields(settings: Settings) -> JsonObject:
    """The fields that set how much Claude thinks."""
    level, traits = settings.level, settings.traits
    if level is None:
        return {}
    if level == "none":
        thinking: JsonObject = {"type": traits.thinking_off}
    elif traits.effort_as_budget:
        thinking = {"type": "enabled", "budget_tokens": THINKING_BUDGETS[level]}
    else:
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
    return {} if "thinking" in settings.extra else {"thinking": thinking}


def _with_max_tokens(settings: Settings) -> Settings:
    """Choose `max_tokens`, which covers thinking too and so must be above any budget for it."""
    given = settings.extra.get("max_tokens", settings.max_tokens)
    match settings.extra:
        case {"thinking": {"budget_tokens": int(budget)}}:
            if isinstance(given, int) and given <= budget:
                raise UsageError(
                    f"max_tokens ({given}) must be above the budget for thinking ({budget}). "
                    "Raise it, leave it out, or ask for less thinking."
                )
        case _:
            budget = 0
    default = max(settings.traits.reply_tokens, budget + _ANSWER_TOKENS)
    return replace(settings, max_tokens=settings.max_tokens or default)


def _allow_prefix_changes(settings: Settings) -> Settings:
    """Ask the API to drop thinking signed under other tools or instructions, not answer 400.

    The option needs a `thinking` object. These models think adaptively by default, so adding one
    changes nothing else. Thinking that is switched off does not take the option.
    """
    thinking = settings.extra.get("thinking") or {"type": "adaptive"}
    if not isinstance(thinking, dict) or thinking.get("type") in ("disabled", "between_tools"):
        return settings
    thinking = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}} | thinking
    return replace(settings, extra={**settings.extra, "thinking": thinking})


def _with_breakpoint(
    blocks: Sequence[JsonObject], cache_control: JsonObject | None
) -> Sequence[JsonObject]:
    return (
        [*blocks[:-1], {"cache_control": cache_control} | blocks[-1]]
        if blocks and cache_control
        else blocks
    )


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
    """Replace a result's files with a note, since a program can receive only text."""
    if not result.files:
        return result
    kind = "files" if result.documents else "images"
    note = f"(To see this result's {kind}, call the tool directly.)"
    return replace(result, text=f"{result.text}\n{note}", images=(), documents=())


def _tool_result(result: ToolResult) -> JsonObject:
    block: JsonObject = {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": _content([result.text, *result.files]),
    }
    if result.is_error:
        block["is_error"] = True
    return block


def _content(parts: Sequence[Part]) -> str | list[JsonObject]:
    """The API refuses blank text."""
    match [part for part in parts if not isinstance(part, str) or part.strip()]:
        case []:
            return EMPTY_TEXT
        case [str(text)]:
            return text
        case kept:
            return [_block(part) for part in kept]


def _block(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Image) or (text := part.text) is None:
        data = b64encode(part.data).decode()
        source = {"type": "base64", "media_type": part.media_type, "data": data}
    else:
        source = {"type": "text", "media_type": "text/plain", "data": text or EMPTY_TEXT}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": part.name} if part.name else {})


def _tool_list(
    tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
) -> list[JsonObject]:
    """The request's `tools`.

    The search tool comes last, because the last tool may get a cache breakpoint and a deferred tool
    cannot have one.
    """
    built_in = [_provider_tool(tool) for tool in provider_tools]
    if any(tool.deferred for tool in tools):
        built_in.append(_SEARCH)
    if taken := {tool.name for tool in tools} & {tool["name"] for tool in built_in}:
        raise UsageError(
            f"Anthropic's own tool is named {min(taken)}, and so is one of yours. "
            "Rename yours with tool(function, name=...)."
        )
    programs = [_provider_tool(tool)["type"] for tool in provider_tools if tool.calls_tools]
    return [*(_definition(tool, programs) for tool in tools), *built_in]


def _definition(tool: Definition, programs: list[str]) -> JsonObject:
    fields = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
    switches = {
        "strict": tool.strict,
        "defer_loading": tool.deferred,
        "allowed_callers": programs and ["direct", *programs],
    }
    return fields | {name: value for name, value in switches.items() if value}


def _provider_tool(tool: ProviderTool) -> JsonObject:
    version = _VERSION_THAT_CALLS_TOOLS if tool.calls_tools else _TOOL_VERSIONS[tool.kind]
    return {"type": version, "name": tool.kind, **tool.options}
