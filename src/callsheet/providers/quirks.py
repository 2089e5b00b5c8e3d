"""How each server and model departs from its protocol, as data.

`Traits` lists the possible differences, and the table below it sets them by model name. An unknown
model gets the cautious choice.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

from callsheet.errors import UsageError
from callsheet.messages import File, Image
from callsheet.providers.backend import Choice
from callsheet.tools.provider_tool import ProviderTool

Row: TypeAlias = tuple[str, dict[str, Any]]
"""A regex for model names, and the `Traits` fields to set for the models that it matches."""

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)


@dataclass(frozen=True, slots=True)
class Traits:
    """What one model supports on one server.

    The defaults are those of a server that follows its protocol and has no strict mode.
    """

    dialect: str = "plain"  # a key of `DIALECTS`
    takes_strict: bool = True
    strict_by_mode: bool = False  # one switch makes all of a request's tools strict, or none
    takes_tools: bool = True
    takes_temperature: bool = True
    defers_tools: bool = False  # the provider has its own search for deferred tools
    context_tokens: int | None = None

    forces_calls: bool = True  # obeys "call some tool"
    forces_named: bool = True  # obeys "call this tool", provided that it forces calls at all
    forbids_calls: bool = True  # obeys "call no tool"
    allows_subset: bool = True  # obeys "call only these tools"
    limits_parallel: bool = True  # obeys "one call at a time"
    constrains_programs: bool = True  # the above still hold when provider-run code calls tools

    sees_images: bool = True
    image_types: str = "image/.*"  # a regex for the media types that it takes
    document_types: str = "application/pdf"  # the same; other text files are sent as text
    result_images: bool = True  # takes files inside a tool's result, not only in a prompt
    document_url: bool = False  # a Chat Completions server that takes this part in place of `file`

    reasons: bool = False  # reasons by default, unless the request turns that off
    efforts: tuple[Effort, ...] = EFFORTS  # the levels that it takes; empty if it cannot reason
    effort_as_budget: bool = False  # takes a number of thinking tokens in place of a level
    effort_in_object: bool = False  # a Chat Completions server that reads `reasoning.effort`
    thinking_off: str | None = None  # the `thinking.type` that stands for the effort "none"
    reply_tokens: int = 16_000  # the default `max_tokens`, where the protocol requires one
    caches_on_request: bool = False  # a Chat Completions server that reads `cache_control`
    binds_thinking: bool = False  # thinking signatures become invalid if the prefix changes
    max_tokens_field: str = "max_completion_tokens"
    stream_options: bool = True
    short_ids: bool = False  # a call's id must be nine letters and digits
    user_after_tool: bool = True  # a user message may directly follow a tool message
    alternates: bool = False  # the user and the assistant must take turns, the user first
    tags_results: bool = False  # the template lacks the `<tool_response>` that the model expects
    drops_overflow: bool = False  # cuts a prompt that is too long, and reports no error
    instructions_as_message: bool = False  # Responses: `instructions` would not be cached
    reasoning_field: str | None = None  # must be present on every assistant message with calls

    def with_provider_tools(self, provider_tools: Sequence[ProviderTool]) -> "Traits":
        """The traits for a request with these provider tools, which can turn features off."""
        if self.constrains_programs or not any(tool.calls_tools for tool in provider_tools):
            return self
        return replace(self, takes_strict=False, forces_calls=False, limits_parallel=False)

    def takes(self, file: File) -> bool:
        """Whether the model can be sent this image or document as it is."""
        if isinstance(file, Image):
            return self.sees_images and bool(re.fullmatch(self.image_types, file.media_type))
        return bool(self.document_types and re.fullmatch(self.document_types, file.media_type))

    def nearest_effort(self, effort: Effort | None, model: str) -> Effort | None:
        """The level to send for `effort`. A tie goes to the higher, and only "none" means off."""
        if effort is not None and effort not in EFFORTS:
            raise UsageError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}.")
        if effort is None or (effort == "none" and not self.efforts):
            return None
        if not self.efforts:
            raise UsageError(f"{model} does not reason. Leave effort= out, or use another model.")
        levels = [level for level in self.efforts if level != "none" or effort == "none"]
        wanted = EFFORTS.index(effort)
        return min(reversed(levels), key=lambda level: abs(EFFORTS.index(level) - wanted))

    def accepted(self, choice: Choice) -> Choice:
        """The part of `choice` that this model can be made to obey."""
        if choice.mode == "none":
            return Choice("none" if self.forbids_calls else "auto")
        forced = choice.mode == "required" and self.forces_calls
        named = self.forces_named if forced and len(choice.names) == 1 else self.allows_subset
        return Choice(
            "required" if forced else "auto",
            choice.names if named else (),
            choice.parallel or not self.limits_parallel,
        )

    def enforces(self, choice: Choice) -> bool:
        """Whether this model can be made to obey all of `choice`."""
        return self.forbids_calls if choice.mode == "none" else self.accepted(choice) == choice


@dataclass(frozen=True, slots=True)
class Quirks:
    """One provider's rows. Every row that matches a model applies, and later rows win.

    The rows of `while_reasoning` apply last, and only if the model will reason.
    """

    rows: tuple[Row, ...]
    while_reasoning: tuple[Row, ...] = ()

    def traits(self, model: str, extra: Mapping[str, Any], effort: Effort | None = None) -> Traits:
        traits = _resolve(self.rows, model)
        level = traits.nearest_effort(effort, model)
        if _is_reasoning(extra, by_default=level != "none" if level else traits.reasons):
            return _resolve((*self.rows, *self.while_reasoning), model)
        return traits


def _resolve(rows: Iterable[Row], model: str) -> Traits:
    found = [traits for pattern, traits in rows if re.search(pattern, model, re.IGNORECASE)]
    return Traits(**{name: value for traits in found for name, value in traits.items()})


def _is_reasoning(extra: Mapping[str, Any], *, by_default: bool) -> bool:
    match extra:
        case {"thinking": {"type": "enabled" | "disabled" as switch}}:
            return bool(switch == "enabled")
        case {"reasoning": {"effort": str(effort)}} | {"reasoning_effort": str(effort)}:
            return effort != "none"
    return by_default


# The table. `_ALL` is the pattern that matches every model.

_ALL = ""

_WEB_IMAGES = "image/(png|jpeg|gif|webp)"
_CONVERSE_DOCUMENTS = (
    r"application/(pdf|msword|vnd\.ms-excel|vnd\.openxmlformats-officedocument\."
    r"(wordprocessingml\.document|spreadsheetml\.sheet))"
)
_PDF_AND_OFFICE = r"application/(pdf|vnd\.openxmlformats-officedocument\..*)"


def _levels(names: str) -> dict[str, Any]:
    return {"efforts": tuple(names.split())}


_CLAUDE_BEFORE_4_5 = r"claude-(3|\w+-4(?![-.][5-9]\b))"
_CLAUDE_BEFORE_4_6 = r"claude-(3|\w+-4(?![-.][6-9]\b))"
_CLAUDE_BEFORE_4_7 = r"claude-(3|\w+-4(?![-.][7-9]\b))"
_CLAUDE_BEFORE_5_1 = r"claude-(3|\w+-4|\w+-5(?![-.][1-9]\b))"
_CLAUDE_FROM_5_1 = r"claude-[a-z]+-(5[-.][1-9]|[6-9])\b"
_CLAUDE: tuple[Row, ...] = (
    ("claude", {"forces_calls": False, "takes_temperature": False}),
    (_CLAUDE_BEFORE_5_1, {"forces_calls": True}),
    (_CLAUDE_BEFORE_4_7, {"takes_temperature": True}),
)

_CLAUDE_OF_ANTHROPIC: tuple[Row, ...] = (
    (r"claude-(3|[a-z]+-[4-9])", {"context_tokens": 200_000}),
    (r"claude-[a-z]+-(4-[6-9]|5)\b", {"context_tokens": 1_000_000}),
    (r"claude-[a-z]+-(4-[5-9]|5)\b", {"defers_tools": True}),
)

_CLAUDE_THINKING: tuple[Row, ...] = (
    (_ALL, {"thinking_off": "disabled", **_levels("none low medium high xhigh max")}),
    # Thinking counts towards `max_tokens`, and these models decide for themselves how long it is.
    (r"claude-[a-z]+-(4[-.][6-9]|[5-9])\b", {"reply_tokens": 64_000}),
    (
        r"claude-(opus|sonnet)-(5[-.][5-9]|[6-9])\b|fable|mythos",
        _levels("low medium high xhigh max"),
    ),
    (
        r"claude-sonnet-5[-.]5\b",
        {"thinking_off": "between_tools", **_levels("none low medium high xhigh max")},
    ),
    (_CLAUDE_BEFORE_4_7, _levels("none low medium high max")),
    (_CLAUDE_BEFORE_4_6, {"effort_as_budget": True, **_levels("none minimal low medium high")}),
    (r"claude-3(?![-.]7)", _levels("")),
)

_GPT_THAT_CAN_REASON = r"^o\d|gpt-[5-9](?!.*chat)"
_GPT_THAT_ALWAYS_REASONS = r"gpt-6.*astra|gpt-6\.1-sol|gpt-6\.[2-9]"
_GPT: tuple[Row, ...] = (
    (_ALL, {"dialect": "openai"}),
    (r"gpt-6\.[2-9]", {"instructions_as_message": True}),
    (_GPT_THAT_CAN_REASON, {"reasons": True}),
    (r"gpt-5\.[1-4](?!.*(pro|codex))", {"reasons": False}),
    (r"^gpt-[34]", _levels("")),
    (r"^o\d|gpt-oss", _levels("low medium high")),
    (r"gpt-5", _levels("minimal low medium high")),
    (r"gpt-5\.1", _levels("none low medium high")),
    (r"gpt-5\.[2-5]", _levels("none low medium high xhigh")),
    (r"gpt-(5\.[6-9]|[6-9])", _levels("none low medium high xhigh max")),
    (_GPT_THAT_ALWAYS_REASONS, _levels("low medium high xhigh max")),
)
_GPT_REASONING: Row = (_GPT_THAT_CAN_REASON, {"takes_temperature": False})
_GPT_WINDOWS: tuple[Row, ...] = (
    (r"^gpt-4(o|-turbo)(?!.*realtime)|^gpt-[56]|^o1", {"context_tokens": 128_000}),
    (r"^o[34]", {"context_tokens": 200_000}),
    # From GPT-5 on, 128,000 tokens of the window are for output alone.
    (r"^gpt-5(?!.*chat|\.3$)", {"context_tokens": 272_000}),
    (r"^gpt-(5\.[4-6]|6)(?!.*(chat|mini|nano))", {"context_tokens": 872_000}),
    (r"^gpt-4\.1", {"context_tokens": 1_000_000}),
)
_GPT_THAT_DEFERS: Row = (r"^gpt-(5\.[4-9]|6)(?!.*(chat|nano))", {"defers_tools": True})

_COMPATIBLE: Row = (
    _ALL,
    {"allows_subset": False, "max_tokens_field": "max_tokens", "document_types": ""},
)
_OPEN_EFFORTS: tuple[Row, ...] = (
    (_ALL, _levels("none low medium high")),
    ("gpt-oss", _levels("low medium high")),
)
_MISTRAL_TEMPLATE: Row = (
    r"(mi[sx]|mini|magi|code|dev)s?tral|pixtral",
    {"short_ids": True, "user_after_tool": False, "alternates": True},
)
_GEMMA_TEMPLATE: Row = (r"gemma|llama-?2\b", {"alternates": True})
_SMOLLM3_TEMPLATE: Row = ("smollm3", {"tags_results": True})

ANTHROPIC = Quirks(
    (
        (_ALL, {"dialect": "anthropic", "allows_subset": False, "constrains_programs": False}),
        *_CLAUDE,
        *_CLAUDE_OF_ANTHROPIC,
        *_CLAUDE_THINKING,
        (_ALL, {"image_types": _WEB_IMAGES, "document_types": "application/pdf|text/.*"}),
        (_CLAUDE_BEFORE_4_5, {"takes_strict": False}),
        (_CLAUDE_FROM_5_1, {"binds_thinking": True}),
    ),
    while_reasoning=((_ALL, {"forces_calls": False, "takes_temperature": False}),),
)

OPENAI = Quirks(
    (
        *_GPT,
        *_GPT_WINDOWS,
        _GPT_THAT_DEFERS,
        (_ALL, {"image_types": _WEB_IMAGES, "document_types": _PDF_AND_OFFICE}),
    ),
    while_reasoning=(_GPT_REASONING,),
)

# A deployment's name is the customer's choice, so no optional feature is assumed from it.
AZURE = Quirks(_GPT, while_reasoning=(_GPT_REASONING,))

OPENAI_CHAT = Quirks(
    (
        *_GPT,
        *_GPT_WINDOWS,
        (r"gpt-(5\.[6-9]|[6-9])", _levels("none low medium high xhigh")),  # "max" is refused here
        (_GPT_THAT_ALWAYS_REASONS, _levels("low medium high xhigh")),
    ),
    while_reasoning=(_GPT_REASONING, (r"gpt-(5\.[46-9]|[6-9])", {"takes_tools": False})),
)

_GEMINI_FROM_3 = r"gemini-([3-9]|(pro|flash|flash-lite)-latest)"
GEMINI = Quirks(
    (
        (_ALL, {"dialect": "gemini", "limits_parallel": False, "result_images": False}),
        (_ALL, {"image_types": "image/(png|jpeg|webp|heic|heif)"}),
        (_ALL, {"document_types": "application/pdf|(audio|video)/.*"}),
        (_GEMINI_FROM_3, {"result_images": True, "strict_by_mode": True}),
        (_GEMINI_FROM_3, {"document_types": f"{_PDF_AND_OFFICE}|(audio|video)/.*"}),
        (r"gemini-([2-4]|.*latest)(?!.*(live|tts|image|audio))", {"context_tokens": 1_000_000}),
        (_ALL, _levels("low medium high")),
        (r"gemini-3(\.[1-6])?-flash", _levels("minimal low medium high")),
        (r"gemini-3-pro", _levels("low high")),
        (r"gemini-4.*(hydrogen|neon)", _levels("low medium high xhigh")),
        (r"gemini-2\.5", {"effort_as_budget": True, **_levels("none minimal low medium high")}),
        (r"gemini-2\.5-pro", _levels("minimal low medium high")),
        (r"gemini-(1|2\.0)", _levels("")),
    )
)

# No SDK or recording shows the clouds' hosts searching deferred tools, so our own search is used.
CLAUDE_ON_CLOUDS = Quirks(
    (*ANTHROPIC.rows, (_ALL, {"defers_tools": False})), ANTHROPIC.while_reasoning
)

BEDROCK = Quirks(
    (
        (_ALL, {"forces_calls": False, "result_images": False, "user_after_tool": False}),
        (_ALL, _levels("none low medium high")),
        ("gpt-oss", _levels("low medium high")),
        ("qwen", _levels("none low high")),
        ("deepseek", _levels("none high")),
        (r"llama|nova-(micro|lite|pro|premier)", _levels("")),
        (r"nova|zai\.|moonshot", {"forces_calls": True}),
        ("claude|nova", {"result_images": True, "user_after_tool": True}),
        (r"nova|claude-(3-7|[a-z]+-[4-9])", {"caches_on_request": True}),
        ("nova-micro", {"sees_images": False}),
        *((pattern or "claude", traits) for pattern, traits in CLAUDE_ON_CLOUDS.rows),
        (r"claude-(v2|instant|fable)", {"takes_strict": False}),
        (_ALL, {"image_types": _WEB_IMAGES, "document_types": _CONVERSE_DOCUMENTS}),
        (_ALL, {"forbids_calls": False, "allows_subset": False, "limits_parallel": False}),
    ),
    while_reasoning=(("claude", {"forces_calls": False, "takes_temperature": False}),),
)

OLLAMA = Quirks(
    (
        _COMPATIBLE,
        (_ALL, {"forces_calls": False, "forbids_calls": False, "limits_parallel": False}),
        (_ALL, {"dialect": "ollama", "drops_overflow": True}),
        _SMOLLM3_TEMPLATE,
        *_OPEN_EFFORTS,
    )
)

# A named choice becomes "auto", and "none" lets the markup of a call into the text.
LLAMA_CPP = Quirks(
    (
        _COMPATIBLE,
        _MISTRAL_TEMPLATE,
        _GEMMA_TEMPLATE,
        _SMOLLM3_TEMPLATE,
        (_ALL, {"forces_named": False, "forbids_calls": False}),
    )
)

VLLM = Quirks(
    (
        _COMPATIBLE,
        _MISTRAL_TEMPLATE,
        _GEMMA_TEMPLATE,
        _SMOLLM3_TEMPLATE,
        (_ALL, {"limits_parallel": False}),
        ("gpt-oss", {"forces_calls": False}),
        *_OPEN_EFFORTS,
    )
)

GROQ = Quirks(((_ALL, {"allows_subset": False, "document_types": ""}), *_OPEN_EFFORTS))

MISTRAL = Quirks(
    (
        _COMPATIBLE,
        (_ALL, {"short_ids": True, "user_after_tool": False, "stream_options": False}),
        (_ALL, {"document_types": "application/pdf", "document_url": True}),
        (_ALL, _levels("none high")),
        ("large", _levels("low medium high")),
    )
)

DEEPSEEK = Quirks(
    (
        _COMPATIBLE,
        (_ALL, {"reasons": True, "limits_parallel": False}),
        (_ALL, {"thinking_off": "disabled", **_levels("none low high max")}),
        ("deepseek-chat", {"reasons": False}),
        ("deepseek-(chat|reasoner|v4-flash$)", {"sees_images": False}),
    ),
    while_reasoning=((_ALL, {"forces_calls": False, "reasoning_field": "reasoning_content"}),),
)

OPENROUTER = Quirks(
    (
        _COMPATIBLE,
        _MISTRAL_TEMPLATE,
        *_CLAUDE,
        (_ALL, {"limits_parallel": False}),  # passed on to upstream servers, not all of which obey
        ("claude", {"caches_on_request": True}),
        (_ALL, {"effort_in_object": True, "document_types": "application/pdf"}),
    ),
    while_reasoning=(("claude", {"forces_calls": False}),),
)
