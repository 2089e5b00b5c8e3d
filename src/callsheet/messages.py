"""A conversation as plain data, the same for every provider.

These classes are stored in the journal, so their names and fields must not change.
"""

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
    """An image in a prompt or in a tool's result.

    Attributes:
        data: The bytes of the image file, not base64.
        media_type: Its format, such as `"image/png"` or `"image/jpeg"`.
    """

    data: bytes = field(repr=False)
    media_type: str = "image/png"


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts, for one reply or a whole run. Two can be added with `+`.

    Attributes:
        input: All tokens sent, including `cached` and `cache_write`.
        output: All tokens generated, including `reasoning`.
        cached: Input tokens read from the provider's prompt cache.
        cache_write: Input tokens written to that cache.
        reasoning: Output tokens spent on reasoning.
    """

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def total(self) -> int:
        """`input` plus `output`."""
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
    """Whether a message brings untrusted or private content into a conversation.

    Each field names the first source of that kind, usually a tool, or is `None`. `a | b` combines
    two, and keeps the earlier sources.
    """

    untrusted: str | None = None
    private: str | None = None

    def __or__(self, later: "Taint") -> "Taint":
        if later is CLEAN:
            return self
        return Taint(self.untrusted or later.untrusted, self.private or later.private)


CLEAN = Taint()


@dataclass(frozen=True, slots=True)
class Prompt:
    """A message from the user: its `text`, and any `images`."""

    text: str
    images: tuple[Image, ...] = ()
    taint: Taint = CLEAN
    role: Literal["user"] = field(default="user", repr=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model proposed it, before validation.

    Attributes:
        id: What the call's result refers to.
        name: The tool that the model asked for, which may not exist.
        arguments: The parsed arguments. Empty if there is a `fault`.
        fault: Why the call must not run: its arguments were not a JSON object (`"malformed"`), or a
            token limit ended them (`"cut_off"`).
        raw: The argument text as it was sent, if there is a `fault`.
        repairs: A note for each harmless correction made while reading the call.
    """

    id: str
    name: str
    arguments: JsonObject
    fault: Literal["malformed", "cut_off"] | None = None
    raw: str | None = None
    repairs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ProviderCall:
    """A call of a tool that the provider ran itself, such as its web search.

    Its result is only in the reply's `native`.
    """

    id: str
    name: str
    arguments: JsonObject


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of the model.

    Attributes:
        text: What it wrote, without its reasoning.
        calls: The calls that it asks for, in order.
        stop: Why it ended: `"end"`, `"length"`, `"refusal"`, `"pause"` or `"invalid"`.
        usage: The tokens of this request and reply.
        model: The model's name, as the provider reported it.
        origin: The provider and host that it came from.
        native: The provider's own JSON for it, with any signed reasoning. It is sent back verbatim
            to `origin`. Any other provider is sent `text` and `calls`.
        taint: Set if the provider's own tools brought in untrusted content.
        provider_calls: The calls of tools that the provider ran itself.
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
    """The answer to one `ToolCall`, as the model sees it.

    Attributes:
        call_id: The call's `id`.
        name: The call's `name`.
        text: The value or the error, as text. It is never empty.
        images: Any images that the tool returned.
        is_error: Whether `text` reports a failure.
    """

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
