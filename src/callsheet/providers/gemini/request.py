"""Encodes a generateContent request."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from callsheet.errors import UsageError
from callsheet.messages import File, Part, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.providers.codec import EMPTY_TEXT, THINKING_BUDGETS, Callers, Settings, without_none
from callsheet.providers.gemini.reply import GeminiDecoder
from callsheet.providers.media import after_results
from callsheet.text import JsonObject, camel_case
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name
from callsheet.tools.provider_tool import Kind, ProviderTool

# What the API accepts in place of a signature, on a call that the model did not make itself.
PLACEHOLDER_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()

_RESPONSE_TYPES = ("image/png", "image/jpeg", "image/webp", "application/pdf")
_MODES = {"auto": "VALIDATED", "required": "ANY", "none": "NONE"}
_PROVIDER_TOOLS: dict[Kind, str] = {
    "web_search": "googleSearch",
    "web_fetch": "urlContext",
    "code_execution": "codeExecution",
}


class GeminiCodec:
    history_field = "contents"

    def __init__(self, settings: Settings) -> None:
        self.settings = _with_generation_config(settings)
        self._model = settings.model.removeprefix("models/")
        method = "streamGenerateContent?alt=sse" if settings.stream else "generateContent"
        self.path = f"/v1beta/models/{quote(self._model, safe='')}:{method}"

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        """The protocol has no strict flag: a mode constrains all tools or none."""
        ours = [{"functionDeclarations": [_definition(tool) for tool in tools]}] if tools else []
        return [*ours, *map(_provider_tool, provider_tools)]

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        # The API accepts its own tools together with ours only if this option is on.
        mixed = len(tools) > 1 and "functionDeclarations" in tools[0]
        return without_none(
            tools=tools or None,
            toolConfig={"includeServerSideToolInvocations": True} if mixed else None,
            systemInstruction={"parts": [{"text": instructions}]} if instructions else None,
            contents=[],
        )

    def strict_opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        fields = self.opening(instructions, tools)
        mode = {"functionCallingConfig": {"mode": "VALIDATED"}}
        return fields | {"toolConfig": fields.get("toolConfig", {}) | mode}

    def enforces(self, choice: Choice) -> bool:
        """The protocol has no switch for parallel calls."""
        one_at_a_time = not choice.parallel and choice.mode != "none"
        return self.settings.traits.enforces(choice) and not one_at_a_time

    def choice(self, choice: Choice) -> JsonObject:
        """`AUTO` takes no names, and `VALIDATED` is the mode that does and still allows text."""
        choice = self.settings.traits.accepted(choice)
        if choice.mode == "auto" and not choice.names:
            return {}
        config = without_none(
            mode=_MODES[choice.mode], allowedFunctionNames=list(choice.names) or None
        )
        return {"toolConfig": {"functionCallingConfig": config}}

    def prompt(self, prompt: Prompt) -> list[JsonObject]:
        """The API refuses empty text."""
        parts = _parts(prompt.parts)
        return _turn("user", parts or [{"text": EMPTY_TEXT}])

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        calls = iter(reply.calls)
        parts = []
        for part in reply.native:
            if "functionCall" not in part:
                parts.append(part)
            elif call := next(calls, None):
                parts.append(part | {"functionCall": _replayed_call(part["functionCall"], call)})
        # Another of the provider's models may not have signed its calls.
        return _turn("model", parts if reply.model == self._model else _signed(parts))

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        calls = [{"functionCall": _function_call(call)} for call in reply.calls]
        return _turn("model", _signed([*_parts([reply.text]), *calls]))

    def callers(self, reply: Reply) -> Callers:
        return {}

    def results(self, results: Results, callers: Callers) -> list[JsonObject]:
        """The files that a response cannot hold follow in a turn of their own."""
        responses, following = [], []
        for result in results.results:
            inside = self.settings.traits.result_images and all(
                file.media_type in _RESPONSE_TYPES for file in result.files
            )
            responses.append(_function_response(result, result.files if inside else ()))
            following += [] if inside else after_results([result])
        return _turn("user", responses) + _turn("user", _parts(following))

    def decoder(self) -> GeminiDecoder:
        return GeminiDecoder()


def _with_generation_config(settings: Settings) -> Settings:
    """Merge the token limit, temperature and effort with any `generationConfig` in `extra`."""
    extra = dict(settings.extra)
    if extra.keys() & {"toolConfig", "tool_config"}:
        raise UsageError("extra cannot set toolConfig. Use the tool_choice of Agent instead.")
    config = without_none(maxOutputTokens=settings.max_tokens, temperature=settings.temperature)
    for spelling in ("generation_config", "generationConfig"):
        if not isinstance(given := extra.pop(spelling, {}), Mapping):
            raise UsageError(f"{spelling} in extra must be a dict, not {type(given).__name__}.")
        config |= {camel_case(name): value for name, value in given.items()}
    if settings.level:
        config["thinkingConfig"] = _thinking(settings, settings.level, config.get("thinkingConfig"))
    return replace(settings, extra=extra | without_none(generationConfig=config or None))


def _thinking(settings: Settings, level: str, given: object) -> JsonObject:
    """The API refuses a level together with a budget, so either one in `extra` replaces ours."""
    config = {camel_case(k): v for k, v in given.items()} if isinstance(given, Mapping) else {}
    if config.keys() & {"thinkingLevel", "thinkingBudget"}:
        return config
    if settings.traits.effort_as_budget:
        return config | {"thinkingBudget": THINKING_BUDGETS[level]}
    return config | {"thinkingLevel": level.upper()}


def _definition(tool: Definition) -> JsonObject:
    schema = tool.parameters
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}


def _provider_tool(tool: ProviderTool) -> JsonObject:
    if tool.calls_tools:
        raise UsageError(
            "Gemini's code cannot call tools. Leave calls_tools= out, or use callsheet.Code."
        )
    return {_PROVIDER_TOOLS[tool.kind]: tool.options}


def _turn(role: str, parts: list[JsonObject]) -> list[JsonObject]:
    """The API refuses a turn without parts."""
    return [{"role": role, "parts": parts}] if parts else []


def _function_call(call: ToolCall) -> JsonObject:
    return without_none(id=call.id or None, name=legal_name(call.name), args=call.arguments)


def _replayed_call(sent: JsonObject, call: ToolCall) -> JsonObject:
    """A call for the history. Valid arguments go back as sent, with any dialect's aliases."""
    unchanged = call.arguments and not call.repairs
    return sent | _function_call(call) | ({"args": sent["args"]} if unchanged else {})


def _signed(parts: list[JsonObject]) -> list[JsonObject]:
    """Give the first call a placeholder signature if it has none, as the API requires one."""
    first = next((part for part in parts if "functionCall" in part), None)
    placeholder = {"thoughtSignature": PLACEHOLDER_SIGNATURE}
    return [placeholder | part if part is first else part for part in parts]


def _function_response(result: ToolResult, files: Sequence[File]) -> JsonObject:
    response = without_none(
        id=result.call_id or None,
        name=legal_name(result.name),
        response={"error" if result.is_error else "output": result.text},
        parts=_parts(files) or None,
    )
    return {"functionResponse": response}


def _parts(parts: Sequence[Part]) -> list[JsonObject]:
    return [{"text": part} if isinstance(part, str) else _file(part) for part in parts if part]


def _file(file: File) -> JsonObject:
    return {"inlineData": {"mimeType": file.media_type, "data": b64encode(file.data).decode()}}
