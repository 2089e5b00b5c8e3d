"""The steps of a script, and the requests they answer."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic_core import to_json

from callsheet.errors import UsageError
from callsheet.messages import Message, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.tools.definition import Definition


@dataclass(frozen=True, slots=True)
class Request:
    """What a scripted model was asked."""

    instructions: str | None
    tools: tuple[Definition, ...]
    messages: tuple[Message, ...]
    choice: Choice

    @property
    def results(self) -> tuple[ToolResult, ...]:
        """The results in the last message, in call order; none if it is a prompt."""
        last = self.messages[-1]
        return last.results if isinstance(last, Results) else ()


Answer: TypeAlias = str | ToolCall | Sequence[str | ToolCall] | Reply | BaseException
Step: TypeAlias = Answer | Callable[[Request], Answer | Awaitable[Answer]]


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A step that calls a tool. The arguments travel as JSON, as a real model's do."""
    if not isinstance(name, str):
        raise UsageError(f'call takes the name of a tool, as in call("refund"), not {name!r}.')
    return ToolCall("", name, json.loads(to_json(arguments)))
