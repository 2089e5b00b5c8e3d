"""What a wire protocol must provide. A codec deals in JSON values and does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, runtime_checkable

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import Prompt, Reply, Results, ToolCall
from callsheet.providers.backend import Choice
from callsheet.providers.traits import Traits
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

Delta: TypeAlias = TextDelta | ReasoningDelta | ToolCall
Callers: TypeAlias = Mapping[str, JsonObject]
"""By the id of each call that the provider's program made: that program, as the protocol has it."""


@dataclass(frozen=True, slots=True)
class Settings:
    """What the user asked of every request, and what the model makes of it."""

    model: str
    stream: bool = True
    max_tokens: int | None = None
    temperature: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    traits: Traits = field(default_factory=Traits)


class Decoder(Protocol):
    """Builds one reply. JSON of the wrong shape may raise whatever Python raises on it."""

    def feed(self, event: JsonObject) -> list[Delta]:
        """Take one event of a stream, or a whole body, and return what it adds."""
        ...

    @property
    def stopped(self) -> bool:
        """Whether the provider has said that the reply is over."""
        ...

    def finish(self, origin: str) -> Reply: ...


class Codec(Protocol):
    """A message becomes any number of items of the request's history, or none if it is empty."""

    settings: Settings
    history_field: str

    @property
    def path(self) -> str:
        """What follows the base URL, with any query string."""
        ...

    def headers(self, key: str) -> dict[str, str]: ...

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
        """Whether those fields hold the model to all of `choice`."""
        ...

    def prompt(self, prompt: Prompt) -> list[JsonObject]: ...

    def own_reply(self, reply: Reply) -> list[JsonObject]:
        """`reply.native`, changed only where `reply.calls` mends it."""
        ...

    def foreign_reply(self, reply: Reply) -> list[JsonObject]:
        """Another provider's reply, from its text and calls."""
        ...

    def callers(self, reply: Reply) -> Callers:
        """The programs that wait for the results of this reply of its own."""
        ...

    def results(self, results: Results, callers: Callers) -> list[JsonObject]: ...

    def decoder(self) -> Decoder: ...


@runtime_checkable
class Continuing(Protocol):
    """A codec whose provider can leave work unfinished, and needs more than history to go on."""

    def continuation(self, reply: Reply) -> JsonObject:
        """The fields of the request that follows this reply of its own."""
        ...


def program_callers(calls: Iterable[ToolCall], as_sent: Iterable[JsonObject]) -> Callers:
    """The calls are paired by position with what was sent, since their ids may have been mended."""
    return {
        call.id: caller
        for call, sent in zip(calls, as_sent, strict=False)
        if (caller := sent.get("caller"))
        and isinstance(caller, dict)
        and caller.get("type") != "direct"
    }
