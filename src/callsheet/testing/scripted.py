"""A model that plays a script."""

import asyncio
import inspect
import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import NoReturn

from callsheet.errors import UsageError
from callsheet.events import TextDelta
from callsheet.messages import Message, Reply, ToolCall, Usage
from callsheet.providers.backend import Choice, Listener
from callsheet.providers.model import Model
from callsheet.testing import history
from callsheet.testing.script import Request, Step
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

_NAME = "scripted"
_CHARS_PER_TOKEN = 4
_WORDS = re.compile(r"\S+\s*|\s+")

# A crash loses replies, so under the fault kit a conversation's length says which step is next.
follows_conversation: ContextVar[bool] = ContextVar("follows_conversation", default=False)


class ScriptedModel(Model):
    """A model that answers each request with its next step.

    A step is a text, a `call(...)`, a list of those for one reply, a whole `Reply`, an exception
    to raise, or a function of the `Request`, sync or async, that returns one of these.

    It raises `AssertionError` at a request that it has no step for or that a provider would
    refuse, and at the end of its `with` block if steps are unused.
    """

    def __init__(self, *steps: Step) -> None:
        self.name = _NAME
        self._backend = self._player = _Player(steps)

    @property
    def requests(self) -> list[Request]:
        """Every request so far, oldest first."""
        return self._player.requests

    def assert_finished(self) -> None:
        """Fail unless every request was in order and every step was used."""
        # A tool's failure never raises out of a run, so a nested run's could go unnoticed.
        if self._player.failure:
            raise AssertionError(self._player.failure)
        if unused := self._player.unused:
            raise AssertionError(f"The script has {len(unused)} unused step(s): {unused}")

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            self.assert_finished()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__(*exception)


class _Player:
    """The backend: one script for all conversations."""

    defers_tools = False
    context_tokens: int | None = None

    def __init__(self, steps: Sequence[Step]) -> None:
        self.requests: list[Request] = []
        self.failure: str | None = None
        self._steps = steps
        self._used: set[int] = set()
        self._ids = count(1)

    @property
    def unused(self) -> list[Step]:
        return [step for position, step in enumerate(self._steps) if position not in self._used]

    def prefix(
        self,
        instructions: str | None,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool] = (),
    ) -> "_Conversation":
        return _Conversation(self, instructions, tuple(tools))

    async def aclose(self) -> None:
        """There is nothing to release."""

    async def answer(self, request: Request) -> Reply:
        step = self._take_step(request)
        answer = step(request) if callable(step) else step
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, BaseException):
            raise answer
        return answer if isinstance(answer, Reply) else self._compose(answer, request)

    def _take_step(self, request: Request) -> Step:
        self.requests.append(request)
        number = len(self.requests)
        if faults := "; ".join(history.faults(request.messages)):
            self._fail(f"A provider would refuse request {number}: {faults}.")
        position = _replies(request) if follows_conversation.get() else len(self._used)
        if position >= len(self._steps):
            self._fail(f"The script has no step for request {number}: {request.messages[-1]}")
        self._used.add(position)
        return self._steps[position]

    def _fail(self, message: str) -> NoReturn:
        self.failure = self.failure or message
        raise AssertionError(message)

    def _compose(self, answer: object, request: Request) -> Reply:
        parts = answer if isinstance(answer, list | tuple) else [answer]
        if not all(isinstance(part, str | ToolCall) for part in parts):
            raise UsageError(
                f"{answer!r} is not a step. Give a text, a call(...), a list of those, "
                "a Reply, an exception, or a function that returns one of these."
            )
        text = "".join(part for part in parts if isinstance(part, str))
        calls = tuple(self._with_id(part) for part in parts if isinstance(part, ToolCall))
        usage = Usage(input=_tokens(request), output=_tokens(answer))
        return Reply(text, calls, usage=usage, model=_NAME)

    def _with_id(self, call: ToolCall) -> ToolCall:
        return replace(call, id=call.id or f"call_{next(self._ids)}")


@dataclass(frozen=True, slots=True)
class _Conversation:
    """It keeps nothing between requests, so it is also its own prefix."""

    player: _Player
    instructions: str | None
    tools: tuple[Definition, ...]

    def converse(self) -> "_Conversation":
        return self

    def enforces(self, choice: Choice) -> bool:
        """A script is not told of a choice in words; `Request.choice` shows it."""
        return True

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        request = Request(self.instructions, self.tools, tuple(messages), choice)
        reply = await self.player.answer(request)
        await _stream(reply, listener)
        return reply


async def _stream(reply: Reply, listener: Listener) -> None:
    for word in _WORDS.findall(reply.text):
        listener(TextDelta(word))
    await asyncio.sleep(0)
    # A call is known to be whole only when the next begins, so the last is never announced.
    for call in takewhile(lambda call: call.fault is None, reply.calls[:-1]):
        listener(call)
        await asyncio.sleep(0)


def _replies(request: Request) -> int:
    return sum(isinstance(message, Reply) for message in request.messages)


def _tokens(value: object) -> int:
    return len(repr(value)) // _CHARS_PER_TOKEN + 1
