"""What the loop needs of a model, wherever it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from callsheet.events import ReasoningDelta, Retrying, TextDelta
from callsheet.messages import Message, Reply, ToolCall
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

Listener: TypeAlias = Callable[[TextDelta | ReasoningDelta | Retrying | ToolCall], None]
"""Hears a reply as it streams, on the caller's event loop.

A `ToolCall` is announced only once it is certain to be whole: its JSON is closed and the next call
has begun. Those announced since the last `Retrying` are the first of `Reply.calls`, in order,
unless the reply ends with no calls at all.
"""


@dataclass(frozen=True, slots=True)
class Choice:
    """What the model may call this turn. `names`, unless empty, narrows it to those tools."""

    mode: Literal["auto", "required", "none"] = "auto"
    names: tuple[str, ...] = ()
    parallel: bool = True


FREE = Choice()
"""The choice of nearly every turn, for which nothing has to be worked out or sent."""


class Conversation(Protocol):
    """Requests that share a prefix, so that each message is encoded once."""

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        """Ask for the next turn, or raise `ProviderError`.

        `messages` extends those of the request before. A call's id is as the provider sent it:
        possibly empty or used before. The caller mends it in `Reply.calls`, and those ids are the
        ones to send from then on.
        """
        ...


class Prefix(Protocol):
    """Instructions and tools, encoded once and shared by any number of runs and threads."""

    def converse(self) -> Conversation: ...

    def enforces(self, choice: Choice) -> bool:
        """Whether the model is held to `choice`. If not, the caller has to tell it in words."""
        ...


class Backend(Protocol):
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
        """Raises `UsageError` for a provider tool that this model does not have."""
        ...

    async def aclose(self) -> None:
        """Release connections and memory, from any loop. A later request takes them again."""
        ...
