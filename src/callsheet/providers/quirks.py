"""What each server and model does differently. An unknown model gets the cautious choice."""

from callsheet.providers.traits import Quirks, Row

_ALL = ""

_CLAUDE_BEFORE_4_5 = r"claude-(3|\w+-4(?![-.][5-9]\b))"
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

_GPT_THAT_CAN_REASON = r"^o\d|gpt-[5-9](?!.*chat)"
_GPT: tuple[Row, ...] = (
    (_ALL, {"dialect": "openai"}),
    (_GPT_THAT_CAN_REASON, {"reasons": True}),
    (r"gpt-5\.[1-4](?!.*(pro|codex))", {"reasons": False}),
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

_COMPATIBLE: Row = (_ALL, {"allows_subset": False, "max_tokens_field": "max_tokens"})
_MISTRAL_TEMPLATE: Row = (
    r"(mi[sx]|mini|magi|code|dev)s?tral|pixtral",
    {"short_ids": True, "user_after_tool": False},
)

ANTHROPIC = Quirks(
    (
        (_ALL, {"dialect": "anthropic", "allows_subset": False, "constrains_programs": False}),
        *_CLAUDE,
        *_CLAUDE_OF_ANTHROPIC,
        (_CLAUDE_BEFORE_4_5, {"takes_strict": False}),
        (_CLAUDE_FROM_5_1, {"binds_thinking": True}),
    ),
    while_reasoning=((_ALL, {"forces_calls": False, "takes_temperature": False}),),
)

OPENAI = Quirks((*_GPT, *_GPT_WINDOWS, _GPT_THAT_DEFERS), while_reasoning=(_GPT_REASONING,))

# A deployment's name is the customer's choice, so it promises no feature.
AZURE = Quirks(_GPT, while_reasoning=(_GPT_REASONING,))

OPENAI_CHAT = Quirks(
    (*_GPT, *_GPT_WINDOWS),
    while_reasoning=(_GPT_REASONING, (r"gpt-(5\.[46-9]|[6-9])", {"takes_tools": False})),
)

GEMINI = Quirks(
    (
        (_ALL, {"dialect": "gemini", "limits_parallel": False, "result_images": False}),
        (r"gemini-[3-9]", {"result_images": True}),
        (r"gemini-[2-4](?!.*(live|tts|image|audio))", {"context_tokens": 1_000_000}),
    )
)

OLLAMA = Quirks(
    (_COMPATIBLE, (_ALL, {"forces_calls": False, "forbids_calls": False, "limits_parallel": False}))
)

# A named choice becomes "auto", and "none" lets the markup of a call into the text.
LLAMA_CPP = Quirks(
    (_COMPATIBLE, _MISTRAL_TEMPLATE, (_ALL, {"forces_named": False, "forbids_calls": False}))
)

VLLM = Quirks(
    (
        _COMPATIBLE,
        _MISTRAL_TEMPLATE,
        (_ALL, {"limits_parallel": False}),
        ("gpt-oss", {"forces_calls": False}),
    )
)

GROQ = Quirks(((_ALL, {"allows_subset": False}),))

MISTRAL = Quirks(
    (_COMPATIBLE, (_ALL, {"short_ids": True, "user_after_tool": False, "stream_options": False}))
)

DEEPSEEK = Quirks(
    (
        _COMPATIBLE,
        (_ALL, {"reasons": True, "limits_parallel": False}),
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
    ),
    while_reasoning=(("claude", {"forces_calls": False}),),
)
