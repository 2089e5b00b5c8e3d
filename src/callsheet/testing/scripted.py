"""`ScriptedModel`: a model that answers from a list of steps, with no network."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any, NoReturn, TypeAlias

from pydantic_core import to_json

from callsheet.errors import UsageError
from callsheet.events import TextDelta
from callsheet.messages import Message, Reply, Results, ToolCall, ToolResult, Usage
from callsheet.providers.backend import CallFragment, Choice, Listener
from callsheet.providers.model import Model, set_backend
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

_NAME = "scripted"
_CHARS_PER_TOKEN = 4
_WORDS = re.compile(r"\S+\s*|\s+")

# Set by `crashes()`. A crash can lose a reply, and the resumed run must get the same step again,
# so the step is then chosen by the number of replies in the conversation, not of requests made.
follows_conversation: ContextVar[bool] = ContextVar("follows_conversation", default=False)


@dataclass(frozen=True, slots=True)
class Request:
    """What a `ScriptedModel` was asked.

    Attributes:
        instructions: The system prompt, if there is one.
        tools: The definitions of the tools that were offered.
        messages: The conversation so far, oldest first.
        choice: Which tools the model may or must call in this turn.
    """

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
    """A script's step that calls a tool, as in `call("refund", order_id="A1")`.

    Args:
        name: The tool's name, as the model sees it.
        **arguments: The call's arguments. They are converted to JSON, as a real model's would be.
    """
    if not isinstance(name, str):
        raise UsageError(f'call takes the name of a tool, as in call("refund"), not {name!r}.')
    return ToolCall("", name, json.loads(to_json(arguments)))


class ScriptedModel(Model):
    """A model for tests, which answers each request with its next step.

    It raises `AssertionError` for a request that it has no step for or that a provider would
    refuse, and at the end of its `with` block if steps are unused.

    Args:
        *steps: One for each request. A step is a text, a `call(...)`, a list of those for one
            reply, a whole `Reply`, an exception to raise, or a function of the `Request`, sync or
            async, that returns one of these.
    """

    def __init__(self, *steps: Step) -> None:
        self.name = _NAME
        self._script = _ScriptedBackend(steps)
        set_backend(self, self._script)

    @property
    def requests(self) -> list[Request]:
        """Every request so far, oldest first."""
        return self._script.requests

    def assert_finished(self) -> None:
        """Raise `AssertionError` unless every request was valid and every step was used."""
        # A run catches its tools' exceptions, so an assertion that failed inside a sub-agent
        # would go unnoticed unless it is raised again here.
        if self._script.failure:
            raise AssertionError(self._script.failure)
        if unused := self._script.unused:
            raise AssertionError(f"The script has {len(unused)} unused step(s): {unused}")

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            self.assert_finished()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__(*exception)


class _ScriptedBackend:
    """The `Backend` of a `ScriptedModel`. All conversations take steps from one script."""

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
        if errors := "; ".join(history_errors(request.messages)):
            self._fail(f"A provider would refuse request {number}: {errors}.")
        position = _reply_count(request) if follows_conversation.get() else len(self._used)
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
        usage = Usage(input=_estimate_tokens(request), output=_estimate_tokens(answer))
        return Reply(text, calls, usage=usage, model=_NAME)

    def _with_id(self, call: ToolCall) -> ToolCall:
        return replace(call, id=call.id or f"call_{next(self._ids)}")


@dataclass(frozen=True, slots=True)
class _Conversation:
    """Both the `Prefix` and the `Conversation`, as nothing is kept between requests."""

    backend: _ScriptedBackend
    instructions: str | None
    tools: tuple[Definition, ...]

    def converse(self) -> "_Conversation":
        return self

    def enforces(self, choice: Choice) -> bool:
        """Always, so that no reminder is added to the messages. Tests read `Request.choice`."""
        return True

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        request = Request(self.instructions, self.tools, tuple(messages), choice)
        reply = await self.backend.answer(request)
        await _stream(reply, listener)
        return reply


async def _stream(reply: Reply, listener: Listener) -> None:
    """Send the listener the events that a real provider's stream would."""
    for word in _WORDS.findall(reply.text):
        listener(TextDelta(word))
    await asyncio.sleep(0)
    announcing = True
    for position, call in enumerate(reply.calls):
        text = json.dumps(call.arguments, default=str) if call.raw is None else call.raw
        listener(CallFragment(position, call.id, call.name, text))
        # A call is known to be whole only when the next begins, so the last is never announced.
        announcing = announcing and call.fault is None and position < len(reply.calls) - 1
        if announcing:
            listener(call)
            await asyncio.sleep(0)


def _reply_count(request: Request) -> int:
    return sum(isinstance(message, Reply) for message in request.messages)


def _estimate_tokens(value: object) -> int:
    return len(repr(value)) // _CHARS_PER_TOKEN + 1


def history_errors(messages: Sequence[Message]) -> Iterator[str]:
    """Each reason for which a provider would refuse these messages."""
    if not messages:
        yield "there are no messages"
    yield from _bad_ids(messages)
    for before, after in pairwise([None, *messages, None]):
        calls = before.calls if isinstance(before, Reply) else ()
        results = after.results if isinstance(after, Results) else ()
        asked = [call.id for call in calls]
        answered = [result.call_id for result in results]
        if asked != answered:
            yield f"the calls {asked} are followed by results for {answered}"
        if isinstance(after, Results) and not results:
            yield "a message of results holds none"
        yield from (f"the result for {r.call_id!r} is empty" for r in results if not r.text.strip())


def _bad_ids(messages: Sequence[Message]) -> Iterator[str]:
    seen: set[str] = set()
    for call in (c for message in messages if isinstance(message, Reply) for c in message.calls):
        if not call.id:
            yield f"a call to {call.name!r} has no id"
        elif call.id in seen:
            yield f"the call id {call.id!r} is used twice"
        seen.add(call.id)
