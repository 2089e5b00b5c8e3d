"""Encodes a Responses request. Each has the whole conversation, as the server stores none."""

from collections.abc import Sequence

from callsheet.errors import UsageError
from callsheet.messages import File, Image, Part, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.providers.codec import Callers, Settings, bearer, program_callers, without_none
from callsheet.providers.media import after_results, file_name
from callsheet.providers.openai_style import (
    choice_fields,
    data_url,
    replayed_arguments,
    result_text,
)
from callsheet.providers.responses.reply import ResponsesDecoder, is_call
from callsheet.text import JsonObject, digest
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name
from callsheet.tools.provider_tool import ProviderTool

_PROVIDER_TOOLS: dict[str, JsonObject] = {
    "web_search": {"type": "web_search"},
    "code_execution": {"type": "code_interpreter", "container": {"type": "auto"}},
}


class ResponsesCodec:
    path = "/responses"
    history_field = "input"

    def __init__(self, settings: Settings) -> None:
        level = settings.level
        self.settings = settings.with_fields({"reasoning": {"effort": level}} if level else {})

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        programmatic = any(tool.calls_tools for tool in provider_tools)
        ours = [_definition(tool, programmatic=programmatic) for tool in tools]
        search = [{"type": "tool_search"}] if any(tool.deferred for tool in tools) else []
        return [*ours, *map(_provider_tool, provider_tools), *search]

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        runs_code = any(tool["type"] == "code_interpreter" for tool in tools)
        fields: JsonObject = {
            "model": self.settings.model,
            "store": False,
            "max_output_tokens": self.settings.max_tokens,
            "temperature": self.settings.temperature,
            "stream": self.settings.stream or None,
            # What the code printed can be replayed only if it is asked for.
            "include": ["code_interpreter_call.outputs"] if runs_code else None,
            "prompt_cache_key": digest(self.settings.model, instructions, tools),
            "tools": tools or None,
            "instructions": instructions or None,
            "input": [],
        }
        if instructions and self.settings.traits.instructions_as_message:
            fields |= {"instructions": None, "input": [_message("developer", instructions)]}
        return without_none(**fields)

    def choice(self, choice: Choice) -> JsonObject:
        choice = self.settings.traits.accepted(choice)
        return choice_fields(choice, _tool_choice(choice))

    def enforces(self, choice: Choice) -> bool:
        return self.settings.traits.enforces(choice)

    def prompt(self, prompt: Prompt) -> list[JsonObject]:
        return [_message("user", _content(prompt.parts))]

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        """The API refuses reasoning without the item that followed it, so that is left out."""
        calls = iter(reply.calls)
        items: list[JsonObject] = []
        reasoning: list[JsonObject] = []
        for item in reply.native:
            if item["type"] == "reasoning":
                reasoning.append(item)
                continue
            if not is_call(item):
                items += [*reasoning, item]
            elif call := next(calls, None):
                items += [*reasoning, _call(call, item)]
            reasoning = []
        return items

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        words = [_message("assistant", reply.text)] if reply.text else []
        return [*words, *(_call(call, {}) for call in reply.calls)]

    def callers(self, reply: Reply) -> Callers:
        return program_callers(reply.calls, filter(is_call, reply.native))

    def results(self, results: Results, callers: Callers) -> list[JsonObject]:
        """Where a result can hold only text, its files follow in a user message."""
        if self.settings.traits.result_images:
            return [_call_output(result, result.files, callers) for result in results.results]
        outputs = [_call_output(result, (), callers) for result in results.results]
        files = after_results(results.results)
        return [*outputs, _message("user", _content(files))] if files else outputs

    def decoder(self) -> ResponsesDecoder:
        return ResponsesDecoder()


def _definition(tool: Definition, *, programmatic: bool) -> JsonObject:
    fields: JsonObject = {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": tool.strict,  # always sent, or the server may make the schema strict itself
    }
    if tool.deferred:
        fields["defer_loading"] = True
    if programmatic:
        fields["allowed_callers"] = ["direct", "programmatic"]
    return fields


def _provider_tool(tool: ProviderTool) -> JsonObject:
    if tool.calls_tools:
        return {"type": "programmatic_tool_calling", **tool.options}
    if tool.kind not in _PROVIDER_TOOLS:
        raise UsageError(
            f"The Responses protocol has no {tool.kind} tool. "
            "Use web_search, which can open pages, or a tool of your own."
        )
    return _PROVIDER_TOOLS[tool.kind] | tool.options


def _tool_choice(choice: Choice) -> str | JsonObject:
    if not choice.names:
        return choice.mode
    tools = [{"type": "function", "name": name} for name in choice.names]
    if choice.mode == "required" and len(tools) == 1:
        return tools[0]
    return {"type": "allowed_tools", "mode": choice.mode, "tools": tools}


def _call(call: ToolCall, own: JsonObject) -> JsonObject:
    """`own` is the call as this server sent it."""
    if own.get("type") == "tool_search_call":
        return own | {"call_id": call.id}
    text = replayed_arguments(call, own.get("arguments"))
    name = legal_name(call.name)
    return own | {"type": "function_call", "call_id": call.id, "name": name, "arguments": text}


def _call_output(result: ToolResult, files: Sequence[File], callers: Callers) -> JsonObject:
    output = _content([result_text(result), *files])
    item = {"type": "function_call_output", "call_id": result.call_id, "output": output}
    return {**item, "caller": caller} if (caller := callers.get(result.call_id)) else item


def _message(role: str, content: str | list[JsonObject]) -> JsonObject:
    return {"type": "message", "role": role, "content": content}


def _content(parts: Sequence[Part]) -> str | list[JsonObject]:
    texts = [part for part in parts if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(parts) else [_part(part) for part in parts if part]


def _part(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": file_name(part), "file_data": data_url(part)}
