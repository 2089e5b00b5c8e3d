"""Encodes a Converse request."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from pydantic_core import to_json

from callsheet.errors import UsageError
from callsheet.messages import Document, Image, Part, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.anthropic.request import AnthropicCodec
from callsheet.providers.backend import Choice
from callsheet.providers.clouds.extras import require_extra
from callsheet.providers.codec import EMPTY_TEXT, Callers, Settings, bearer, without_none
from callsheet.providers.converse import history
from callsheet.providers.converse.reply import ConverseDecoder
from callsheet.providers.media import after_results
from callsheet.providers.openai_style import result_text
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name
from callsheet.tools.provider_tool import ProviderTool

MODEL_FIELDS = "additionalModelRequestFields"  # passed on to the model, in its vendor's own format

_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_NOVA_TOOLS = {"web_search": "nova_grounding", "code_execution": "nova_code_interpreter"}
_HAS_NOVA_TOOLS = re.compile(r"nova-([2-9]|premier)")
_TAKES_STATUS = re.compile(r"claude|nova")


class ConverseCodec:
    """A model is written `ID`, or `ARN#NAME` to say which model an ARN stands for."""

    history_field = "messages"

    def __init__(self, settings: Settings) -> None:
        if settings.stream:
            require_extra("aws", "botocore", "Streaming from Bedrock")
        self.settings = _with_model_fields(settings)
        model_id, _, name = settings.model.partition("#")
        self._name = name or model_id
        method = "converse-stream" if settings.stream else "converse"
        self.path = f"/model/{quote(model_id, safe='')}/{method}"
        self._takes_status = bool(_TAKES_STATUS.search(settings.model))

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        return [*map(_definition, tools), *map(self._provider_tool, provider_tools)]

    def _provider_tool(self, tool: ProviderTool) -> JsonObject:
        name = _NOVA_TOOLS.get(tool.kind) if _HAS_NOVA_TOOLS.search(self._name) else None
        if name is None or tool.calls_tools or tool.options:
            raise UsageError(
                f"{self._name} has no such {tool.kind} tool. On Bedrock only Nova 2 and Premier "
                "have web_search and code_execution, without options. Use a tool of your own."
            )
        return {"systemTool": {"name": name}}

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        system: list[JsonObject] = [{"text": instructions}] if (instructions or "").strip() else []
        if system and self.settings.traits.caches_on_request:
            system.append(history.CACHE_POINT)
        fields = {"toolConfig": tools and {"tools": tools}, "system": system}
        return {name: value for name, value in fields.items() if value} | {"messages": []}

    def choice(self, choice: Choice) -> JsonObject:
        """The protocol can only force a call. `finished` moves the field into `toolConfig`."""
        choice = self.settings.traits.accepted(choice)
        if choice.mode != "required":
            return {}
        single = len(choice.names) == 1
        return {"toolChoice": {"tool": {"name": choice.names[0]}} if single else {"any": {}}}

    def enforces(self, choice: Choice) -> bool:
        return self.settings.traits.enforces(choice)

    def finished(self, body: bytes) -> bytes:
        request, traits = json.loads(body), self.settings.traits
        if "toolConfig" not in request:
            history.calls_as_text(request["messages"])
        elif choice := request.pop("toolChoice", None):
            request["toolConfig"]["toolChoice"] = choice
        messages = request["messages"] = history.alternating(
            request["messages"], text_beside_results=traits.user_after_tool
        )
        history.number_documents(messages)
        if traits.caches_on_request:
            history.add_cache_point(messages)
        return to_json(request)

    def prompt(self, prompt: Prompt) -> list[JsonObject]:
        """The API wants some text in a message that has a document."""
        blocks = [_block(part) for part in prompt.parts]
        has_text = any("text" in block for block in blocks)
        return _message("user", blocks if has_text else [*blocks, _text("")])

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        """Reasoning goes back only if it is signed. Models that do not sign it may refuse it."""
        calls = iter(reply.calls)
        blocks = []
        for block in reply.native:
            match block:
                case {"toolUse": use} if "type" not in use:
                    if call := next(calls, None):
                        blocks.append(_tool_use(call, use["input"]))
                case {"reasoningContent": {"reasoningText": text}} if "signature" not in text:
                    pass
                case _:
                    blocks.append(block)
        return _assistant(blocks)

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        calls = (_tool_use(call, call.arguments) for call in reply.calls)
        return _assistant([{"text": reply.text}, *calls])

    def callers(self, reply: Reply) -> Callers:
        return {}

    def results(self, results: Results, callers: Callers) -> list[JsonObject]:
        """Files that a result cannot hold follow in a message of their own."""
        inside = self.settings.traits.result_images
        blocks = [
            self._tool_result(result, [*map(_block, result.images)] if inside else [])
            for result in results.results
        ]
        # Few models take a document inside a result, and all that take one do so in a prompt.
        rest = [replace(r, images=()) for r in results.results] if inside else results.results
        return _message("user", blocks) + _message("user", [*map(_block, after_results(rest))])

    def _tool_result(self, result: ToolResult, files: list[JsonObject]) -> JsonObject:
        text = result.text if self._takes_status else result_text(result)
        fields: JsonObject = {"toolUseId": result.call_id, "content": [_text(text), *files]}
        if result.is_error and self._takes_status:
            fields["status"] = "error"
        return {"toolResult": fields}

    def decoder(self) -> ConverseDecoder:
        return ConverseDecoder(self._name)


def _with_model_fields(settings: Settings) -> Settings:
    """Merge the token limit, temperature and effort with the same objects in `extra`."""
    if taken := settings.extra.keys() & {"toolConfig", "toolChoice"}:
        raise UsageError(f"extra cannot set {min(taken)}. Use the arguments of Agent instead.")
    for name in (MODEL_FIELDS, "inferenceConfig", "outputConfig"):
        if not isinstance(given := settings.extra.get(name, {}), Mapping):
            raise UsageError(f"{name} in extra must be a dict, not {type(given).__name__}.")
    max_tokens, output = settings.max_tokens, None
    if "claude" in settings.model:
        # Claude reads the fields of its own protocol, whose codec knows each model's rules.
        claude = AnthropicCodec(replace(settings, extra=settings.extra.get(MODEL_FIELDS, {})))
        own = dict(claude.settings.extra)
        if "output_config" not in settings.extra.get(MODEL_FIELDS, {}):
            output = own.pop("output_config", None)
        if beta := claude.headers("").get("anthropic-beta"):
            own["anthropic_beta"] = [*own.get("anthropic_beta", ()), *beta.split(",")]
        if not re.search(r"claude-(v2|instant|3(?!-7))", settings.model):  # they allow far fewer
            max_tokens = claude.settings.max_tokens
        settings = replace(settings, extra={**settings.extra, MODEL_FIELDS: own})
    else:
        own = _effort_fields(settings)
    config = without_none(maxTokens=max_tokens, temperature=settings.temperature)
    fields = {"inferenceConfig": config, "outputConfig": output, MODEL_FIELDS: own}
    merged = settings.with_fields({name: value for name, value in fields.items() if value})
    return replace(merged, extra={name: v for name, v in merged.extra.items() if v != {}})


def _effort_fields(settings: Settings) -> JsonObject:
    level, model = settings.level, settings.model
    if level is None:
        return {}
    if "nova" in model:
        on = {"type": "enabled", "maxReasoningEffort": level}
        return {"reasoningConfig": {"type": "disabled"} if level == "none" else on}
    if "qwen" in model:
        return {"reasoning_config": level}
    if re.search(r"gpt-\d", model):
        return {"reasoning": {"effort": level}}
    return {"reasoning_effort": level}


def _definition(tool: Definition) -> JsonObject:
    """The API refuses an empty description."""
    fields = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": {"json": tool.parameters},
        "strict": tool.strict,
    }
    return {"toolSpec": {name: value for name, value in fields.items() if value}}


def _message(role: str, blocks: list[JsonObject]) -> list[JsonObject]:
    return [{"role": role, "content": blocks}] if blocks else []


def _assistant(blocks: list[JsonObject]) -> list[JsonObject]:
    """The API refuses blank text, a message that ends in reasoning, and an empty message."""
    blocks = [block for block in blocks if block.get("text", "other").strip()]
    while blocks and "reasoningContent" in blocks[-1]:
        blocks.pop()
    return _message("assistant", blocks)


def _tool_use(call: ToolCall, arguments: JsonObject) -> JsonObject:
    return {"toolUse": {"toolUseId": call.id, "name": legal_name(call.name), "input": arguments}}


def _text(text: str) -> JsonObject:
    return {"text": text if text.strip() else EMPTY_TEXT}


def _block(part: Part) -> JsonObject:
    if isinstance(part, str):
        return _text(part)
    source = {"bytes": b64encode(part.data).decode()}
    if isinstance(part, Image):
        return {"image": {"format": part.media_type.removeprefix("image/"), "source": source}}
    kind = _DOCUMENT_FORMATS[part.media_type]
    return {"document": {"format": kind, "name": _plain_name(part), "source": source}}


def _plain_name(document: Document) -> str:
    """The API takes only letters, digits, single spaces, hyphens and brackets."""
    words = re.findall(r"[a-zA-Z0-9()\[\]-]+", document.name or "")
    return " ".join(words)[:100].strip() or "document"
