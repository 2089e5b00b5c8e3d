"""The interface between the runtime and a model, whether hosted, embedded or scripted.

It has three levels, so that nothing is encoded twice. A `Backend` is the model. A `Prefix` adds
instructions and tools, and is shared by runs. A `Conversation` adds one run's messages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from callsheet.events import ReasoningDelta, Retrying, TextDelta
from callsheet.messages import Message, Reply, ToolCall
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool


@dataclass(slots=True)  # not frozen, which would triple the cost of making one for each token
class CallFragment:
    """More of the argument text of a call that is still being written. It is only for display.

    Attributes:
        position: The call's index in `Reply.calls`.
        id: The provider's id for it, which may be empty or repeated.
    """

    position: int
    id: str
    name: str
    text: str


ReplyEvent: TypeAlias = TextDelta | ReasoningDelta | Retrying | CallFragment | ToolCall

Listener: TypeAlias = Callable[[ReplyEvent], None]
"""Receives a reply's events as it streams, on the caller's event loop.

A `ToolCall` is announced early so that it can start before the reply ends, but only once it is
certain to be complete: its JSON is closed and the next call has begun. The calls announced since
the last `Retrying` are the first of `Reply.calls`, in order, unless the reply ends with no calls.
"""


@dataclass(frozen=True, slots=True)
class Choice:
    """Which tools the model may call in one turn.

    Attributes:
        mode: Whether it may call a tool (`"auto"`), must (`"required"`) or must not (`"none"`).
        names: The only tools that it may call. Empty means all.
        parallel: Whether one reply may have several calls.
    """

    mode: Literal["auto", "required", "none"] = "auto"
    names: tuple[str, ...] = ()
    parallel: bool = True


FREE = Choice()
"""No restriction. Nearly every turn uses it, so code tests for it by identity to skip work."""


class Conversation(Protocol):
    """Requests that share a prefix, so that each message is encoded once."""

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        """Ask for the next turn, or raise `ProviderError`.

        `messages` must begin with those of the previous request. The ids in `Reply.calls` are as
        the provider sent them, so they may be empty or repeated. The caller replaces such ids, and
        later requests send the replacements.
        """
        ...


class Prefix(Protocol):
    """Instructions and tools, encoded once and shared by any number of runs and threads."""

    def converse(self) -> Conversation:
        """Start a conversation with this prefix."""
        ...

    def enforces(self, choice: Choice) -> bool:
        """Whether the provider enforces `choice`. If not, the caller must ask in a message."""
        ...


class Backend(Protocol):
    """One model, shared by any number of agents, threads and event loops."""

    defers_tools: bool
    """Whether the provider has a search of its own that finds `Definition.deferred` tools."""

    context_tokens: int | None
    """How many tokens the model's context window holds, if that is known."""

    def prefix(
        self,
        instructions: str | None,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool] = (),
    ) -> Prefix:
        """Encode instructions and tools. Raises `UsageError` for an unsupported provider tool."""
        ...

    async def aclose(self) -> None:
        """Release connections and memory, from any loop. A later request takes them again."""
        ...
