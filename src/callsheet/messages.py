"""A conversation as plain data, the same for every provider."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from callsheet.text import JsonObject

Stop: TypeAlias = Literal[
    "end",  # the model finished, with calls or without
    "length",  # a token limit cut the reply off
    "refusal",  # the model or a filter declined; such a reply has no calls
    "pause",  # the provider wants the reply sent back so that it can go on
    "invalid",  # the model meant to call a tool, and no usable call came of it
]


@dataclass(frozen=True, slots=True)
class Image:
    """An image in a prompt or a result."""

    data: bytes = field(repr=False)
    media_type: str = "image/png"


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `input` includes `cached` and `cache_write`; `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
        )


@dataclass(frozen=True, slots=True)
class Taint:
    """The first source of each kind of content that a message brings into a conversation."""

    untrusted: str | None = None
    private: str | None = None

    def __or__(self, later: "Taint") -> "Taint":
        if later is CLEAN:
            return self
        return Taint(self.untrusted or later.untrusted, self.private or later.private)


CLEAN = Taint()


@dataclass(frozen=True, slots=True)
class Prompt:
    """What the user said."""

    text: str
    images: tuple[Image, ...] = ()
    taint: Taint = CLEAN
    role: Literal["user"] = field(default="user", repr=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model proposed it.

    With a `fault`, the call must not run: `arguments` is empty and `raw` is what was sent.
    """

    id: str
    name: str
    arguments: JsonObject
    fault: Literal["malformed", "cut_off"] | None = None
    raw: str | None = None
    repairs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ProviderCall:
    """A call of a tool that the provider ran itself. Its result is in the reply's `native`."""

    id: str
    name: str
    arguments: JsonObject


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of the model.

    `native` is the provider's own form of it, as JSON, which goes back verbatim to the provider
    named by `origin`. Any other provider is sent `text` and `calls`.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "end"
    usage: Usage = Usage()
    model: str = ""
    origin: str = ""
    native: Any = field(default=None, repr=False)
    taint: Taint = CLEAN
    provider_calls: tuple[ProviderCall, ...] = ()
    role: Literal["assistant"] = field(default="assistant", repr=False)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The answer to one `ToolCall`, whose id and name it repeats. `text` is never empty."""

    call_id: str
    name: str
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class Results:
    """One result for each call of the reply before it, in call order."""

    results: tuple[ToolResult, ...]
    taint: Taint = CLEAN
    role: Literal["tool"] = field(default="tool", repr=False)


Message: TypeAlias = Prompt | Reply | Results
