"""The interface that each wire protocol implements. A codec maps JSON values and does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias, runtime_checkable

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import Prompt, Reply, Results, ToolCall
from callsheet.providers.backend import CallFragment, Choice
from callsheet.providers.quirks import Effort, Traits
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

Delta: TypeAlias = TextDelta | ReasoningDelta | CallFragment | ToolCall
Callers: TypeAlias = Mapping[str, JsonObject]
"""The protocol's `caller` object, by call id, for each call that a program made.

A program is code that the model wrote and the provider runs. It can call our tools, and is paused
until their results come back.
"""

EMPTY_TEXT = "(empty)"
"""Sent in place of blank text, which several APIs refuse."""

THINKING_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000}
"""The tokens that stand for each effort, on models that take a budget in place of a level."""


@dataclass(frozen=True, slots=True)
class Settings:
    """The options given to `Model`, and the traits of the model that they name."""

    model: str
    stream: bool = True
    max_tokens: int | None = None
    temperature: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    traits: Traits = field(default_factory=Traits)
    effort: Effort | None = None  # as asked for; pass it to `Quirks.traits` too

    @property
    def level(self) -> Effort | None:
        """The effort to send: of those that the model takes, the nearest to the one asked for."""
        return self.traits.nearest_effort(self.effort, self.model)

    def with_fields(self, fields: JsonObject) -> "Settings":
        """These settings with more fields for every request. Those in `extra` win, key by key."""
        extra = {**fields, **self.extra}
        for name, ours in fields.items():
            if isinstance(ours, dict) and isinstance(extra[name], Mapping):
                extra[name] = {**ours, **extra[name]}
        return replace(self, extra=extra)


class Decoder(Protocol):
    """Builds one reply from a response.

    It need not validate. Given JSON of the wrong shape it may raise `KeyError`, `TypeError` and the
    like, which `ReplyReader` turns into a `ProviderError`.
    """

    def feed(self, event: JsonObject) -> list[Delta]:
        """Take one event of a stream, or a whole body, and return what it adds."""
        ...

    @property
    def stopped(self) -> bool:
        """Whether the provider has said that the reply is over."""
        ...

    def finish(self, origin: str) -> Reply:
        """The complete reply, with `origin` as its `Reply.origin`."""
        ...


class Codec(Protocol):
    """Encodes the parts of a request.

    The request's history is the list under `history_field`. Each message becomes any number of
    items of that list, or none if it is empty.
    """

    settings: Settings
    history_field: str

    @property
    def path(self) -> str:
        """What follows the base URL, with any query string."""
        ...

    def headers(self, key: str) -> dict[str, str]:
        """The headers of every request. `key` may be empty."""
        ...

    def tools(
        self, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> list[JsonObject]:
        """The request's `tools`. Raises `UsageError` for a provider tool that it lacks."""
        ...

    def opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        """The body of a request before its first message."""
        ...

    def choice(self, choice: Choice) -> JsonObject:
        """The fields that say what may be called, as far as the model accepts them."""
        ...

    def enforces(self, choice: Choice) -> bool:
        """Whether the fields from `choice()` make the provider enforce all of `choice`."""
        ...

    def prompt(self, prompt: Prompt) -> list[JsonObject]:
        """The history items for a user's message."""
        ...

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        """The items for a reply from this same server.

        They are `reply.native`, with any ids and arguments that were corrected in `reply.calls`.
        """
        ...

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        """The items for another provider's reply, built from its text and calls."""
        ...

    def callers(self, reply: Reply) -> Callers:
        """The programs that made calls in this reply, which must come from this same server."""
        ...

    def results(self, results: Results, callers: Callers) -> list[JsonObject]:
        """The history items for the results of one reply's calls."""
        ...

    def decoder(self) -> Decoder:
        """A new decoder, for one response."""
        ...


@runtime_checkable
class Continuing(Protocol):
    """A codec whose provider keeps state between requests, such as a code container."""

    def continuation(self, reply: Reply) -> JsonObject:
        """The fields that the next request needs to reuse the state that `reply` left."""
        ...


@runtime_checkable
class StrictByMode(Protocol):
    """A codec whose protocol makes all of a request's tools strict at once."""

    def strict_opening(self, instructions: str | None, tools: list[JsonObject]) -> JsonObject:
        """As `Codec.opening`, with calls held to their schemas."""
        ...


def without_none(**fields: object) -> JsonObject:
    """The fields that have a value, since a request leaves the others out."""
    return {name: value for name, value in fields.items() if value is not None}


def bearer(key: str) -> dict[str, str]:
    """The header that carries a key as a bearer token. There is none for an empty key."""
    return {"Authorization": f"Bearer {key}"} if key else {}


def program_callers(calls: Iterable[ToolCall], as_sent: Iterable[JsonObject]) -> Callers:
    """Read `Callers` from the calls as sent. They pair by position, as ids may be replaced."""
    return {
        call.id: caller
        for call, sent in zip(calls, as_sent, strict=False)
        if (caller := sent.get("caller"))
        and isinstance(caller, dict)
        and caller.get("type") != "direct"
    }
