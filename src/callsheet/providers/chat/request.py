"""Encodes a Chat Completions request."""

from collections.abc import Sequence

from callsheet.errors import UsageError
from callsheet.messages import Image, Part, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.providers.chat.reply import ChatDecoder
from callsheet.providers.codec import Callers, Settings, bearer, without_none
from callsheet.providers.media import after_results, file_name
from callsheet.providers.openai_style import (
    choice_fields,
    data_url,
    replayed_arguments,
    result_text,
)
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name
from callsheet.tools.provider_tool import ProviderTool

# Fields of a reply that are not fields of a request, where strict servers refuse them.
_OUTPUT_ONLY = {"annotations", "audio", "channel", "executed_tools", "function_call"}


class ChatCodec:
    path = "/chat/completions"
    history_field = "messages"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings.with_fields(_effort_fields(settings))

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        if provider_tools:
            raise UsageError(
                f"Chat Completions has no {provider_tools[0].kind} tool. Use a model of "
                "'anthropic', 'openai' or 'gemini', or give the agent a tool of your own."
            )
        if tools and not self.settings.traits.takes_tools:
            raise UsageError(
                f"{self.settings.model} takes no tools over Chat Completions while it reasons. "
                f"Use 'openai:{self.settings.model}', or, if the model can do without reasoning, "
                'effort="none".'
            )
        return [_definition(tool) for tool in tools]

    def enforces(self, choice: Choice) -> bool:
        return self.settings.traits.enforces(choice)

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        traits = self.settings.traits
        asks_usage = self.settings.stream and traits.stream_options
        fields = {
            "model": self.settings.model,
            traits.max_tokens_field: self.settings.max_tokens,
            "temperature": self.settings.temperature,
            "stream": self.settings.stream or None,
            "stream_options": {"include_usage": True} if asks_usage else None,
            "cache_control": {"type": "ephemeral"} if traits.caches_on_request else None,
            "tools": tools or None,
            "messages": [{"role": "system", "content": instructions}] if instructions else [],
        }
        return without_none(**fields)

    def choice(self, choice: Choice) -> JsonObject:
        choice = self.settings.traits.accepted(choice)
        return choice_fields(choice, _tool_choice(choice))

    def prompt(self, prompt: Prompt) -> list[JsonObject]:
        has_files = prompt.images or prompt.documents
        return [
            {"role": "user", "content": self._parts(prompt.parts) if has_files else prompt.text}
        ]

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        fields = {
            name: value
            for name, value in reply.native.items()
            if value is not None and name not in _OUTPUT_ONLY
        }
        sent = fields.pop("tool_calls", ())
        calls = [_tool_call(call, own) for call, own in zip(reply.calls, sent, strict=False)]
        return self._assistant(fields, calls)

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        calls = [_tool_call(call, {"function": {}}) for call in reply.calls]
        return self._assistant({"content": reply.text or None}, calls)

    def callers(self, reply: Reply) -> Callers:
        return {}

    def results(self, results: Results, callers: Callers) -> list[JsonObject]:
        """A tool message holds only text, so files follow in a user message."""
        tagged = self.settings.traits.tags_results
        messages = [_tool_message(result, tagged) for result in results.results]
        files = self._parts(after_results(results.results))
        return [*messages, {"role": "user", "content": files}] if files else messages

    def decoder(self) -> ChatDecoder:
        return ChatDecoder()

    def _parts(self, parts: Sequence[Part]) -> list[JsonObject]:
        return [self._part(part) for part in parts if part]

    def _part(self, part: Part) -> JsonObject:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if isinstance(part, Image):
            return {"type": "image_url", "image_url": {"url": data_url(part)}}
        name, url = file_name(part), data_url(part)
        if self.settings.traits.document_url:
            return {"type": "document_url", "document_name": name, "document_url": url}
        return {"type": "file", "file": {"filename": name, "file_data": url}}

    def _assistant(self, fields: JsonObject, calls: list[JsonObject]) -> list[JsonObject]:
        """Servers refuse a message with neither content nor calls, and an empty list of calls."""
        message = {"content": None, **fields, "role": "assistant"}
        if not calls:
            return [message] if message["content"] else []
        if required := self.settings.traits.reasoning_field:
            message.setdefault(required, "")
        return [message | {"tool_calls": calls}]


def _effort_fields(settings: Settings) -> JsonObject:
    level, traits = settings.level, settings.traits
    if level is None:
        return {}
    if traits.effort_in_object:
        return {"reasoning": {"effort": level}}
    if not traits.thinking_off:
        return {"reasoning_effort": level}
    if level == "none":
        return {"thinking": {"type": traits.thinking_off}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": level}


def _definition(tool: Definition) -> JsonObject:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {
        "type": "function",
        "function": {**function, "strict": True} if tool.strict else function,
    }


def _tool_choice(choice: Choice) -> str | JsonObject:
    if choice.mode == "none" or not choice.names:
        return choice.mode
    tools = [{"type": "function", "function": {"name": name}} for name in choice.names]
    if choice.mode == "required" and len(tools) == 1:
        return tools[0]
    return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}


def _tool_call(call: ToolCall, own: JsonObject) -> JsonObject:
    """`own` is the call as this server sent it."""
    function = own["function"] | {
        "name": legal_name(call.name),
        "arguments": replayed_arguments(call, own["function"].get("arguments")),
    }
    return own | {"id": call.id, "type": "function", "function": function}


def _tool_message(result: ToolResult, tagged: bool) -> JsonObject:
    text = result_text(result)
    if tagged:  # a result that could close its own tag could go on in the user's voice
        inside = text.replace("</tool_response>", r"<\/tool_response>")
        text = f"<tool_response>\n{inside}\n</tool_response>"
    return {"role": "tool", "tool_call_id": result.call_id, "content": text}
