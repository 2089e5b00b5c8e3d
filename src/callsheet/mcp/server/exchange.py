"""Work for a host that may need answers from it: an approval, or an upstream server's questions.

The work runs in a task of its own, and just awaits `ask`. A legacy host is sent a request. A modern
host cannot be: it gets the questions as the *result* of its request, with a token, and sends the
request again with the answers. The task waits meanwhile, so a call passes the gate once however
many rounds it takes, and either kind of host can be asked by either kind of server.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mcp import types
from mcp.shared.exceptions import MCPError

from callsheet.mcp.server.hosts import Host
from callsheet.text import JsonObject, digest

ANSWER_SECONDS = 3600.0
MAX_UNANSWERED = 1000

Work: TypeAlias = Callable[["Exchange"], Coroutine[Any, Any, JsonObject]]
Message: TypeAlias = Callable[[Host], Awaitable[None]]

# A tool's handler is called by the pipeline, which knows nothing of hosts.
current_exchange = ContextVar["Exchange"]("current_exchange")


@dataclass(slots=True)
class _Round:
    """Questions for a modern host, and the answers so far."""

    questions: types.InputRequests
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    answers: types.InputResponses = field(default_factory=dict)

    @property
    def unanswered(self) -> types.InputRequests:
        return {key: each for key, each in self.questions.items() if key not in self.answers}


class Exchange:
    """One piece of work, across the requests that it takes.

    Attributes:
        host: The sender of the latest of those requests.
        volunteered: Answers that came with the first request. They are for the upstream server,
            and never count as an approval.
        original: What the upstream server returned, before the journal made a tool's result of it.
    """

    def __init__(self, host: Host, work: Work, volunteered: types.InputResponses | None) -> None:
        self.host = host
        self.volunteered = volunteered
        self.original: types.Result | None = None
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[Message | _Round | None] = asyncio.Queue()
        self._round: _Round | None = None
        # The SDK cancels a handler at every await, which would cut short the pipeline's clean-up.
        self.task = asyncio.create_task(self._run(work))

    async def ask(self, questions: types.InputRequests) -> types.InputResponses:
        """The host's answers, by the keys of the questions.

        Raises:
            MCPError: The host cannot answer such a question, or failed to.
        """
        for question in questions.values():
            if needed := self.host.lacks(question):
                raise MCPError(
                    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
                    f"The server needs {question.method}, which the host does not support.",
                    {"requiredCapabilities": needed},
                )
        if not self.host.is_modern:
            return {key: await self.host.ask(q, is_related=True) for key, q in questions.items()}
        self._outbox.put_nowait(asked := _Round(questions))
        await asked.answered.wait()
        return asked.answers

    def send(self, message: Message) -> None:
        """Queue a notification, from any thread. Notifications go out in order, before the end."""
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    async def attend(
        self, host: Host, answers: types.InputResponses | None = None
    ) -> JsonObject | types.InputRequiredResult:
        """Serve one request, until the work ends or has questions. Cancelling this cancels it."""
        self.host = host
        if asked := self._round:
            asked.answers |= {
                key: a for key, a in (answers or {}).items() if key in asked.questions
            }
            if asked.unanswered:
                return types.InputRequiredResult(input_requests=asked.unanswered)
            asked.answered.set()
        try:
            while item := await self._outbox.get():
                if isinstance(item, _Round):
                    self._round = item
                    return types.InputRequiredResult(input_requests=item.questions)
                await item(host)
        except BaseException:
            self.task.cancel()
            raise
        return await self.task

    async def _run(self, work: Work) -> JsonObject:
        current_exchange.set(self)
        try:
            return await work(self)
        finally:
            self._loop.call_soon(self._outbox.put_nowait, None)  # behind what `send` has queued


@dataclass(frozen=True, slots=True)
class _Suspended:
    exchange: Exchange
    request: str  # a digest
    expiry: asyncio.TimerHandle


class Exchanges:
    """The exchanges of one client. A token is random, and is good once, for the same request."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[JsonObject]] = set()
        self._suspended: dict[str, _Suspended] = {}  # oldest first

    async def answer(
        self, host: Host, params: types.InputResponseRequestParams, work: Work
    ) -> JsonObject | types.InputRequiredResult:
        """Begin the work for a request, or go on with it if the request has a token."""
        if params.request_state is None:
            exchange = Exchange(host, work, params.input_responses)
            self._tasks.add(exchange.task)
            exchange.task.add_done_callback(self._forget)
        else:
            exchange = self._resume(params.request_state, _identity(host, params))
        result = await exchange.attend(host, params.input_responses)
        if isinstance(result, types.InputRequiredResult):
            result.request_state = self._suspend(exchange, _identity(host, params))
        return result

    async def aclose(self) -> None:
        for token in list(self._suspended):
            self._abandon(token)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _suspend(self, exchange: Exchange, request: str) -> str:
        token = secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._abandon, token)
        self._suspended[token] = _Suspended(exchange, request, expiry)
        if len(self._suspended) > MAX_UNANSWERED:
            self._abandon(next(iter(self._suspended)))
        return token

    def _resume(self, token: str, request: str) -> Exchange:
        suspended = self._suspended.get(token)
        if suspended is None or suspended.request != request:
            raise MCPError(
                types.INVALID_PARAMS,
                "This requestState has expired, or is not for this request. Send the request anew.",
            )
        self._suspended.pop(token).expiry.cancel()
        return suspended.exchange

    def _abandon(self, token: str) -> None:
        suspended = self._suspended.pop(token)
        suspended.expiry.cancel()
        suspended.exchange.task.cancel()

    def _forget(self, task: asyncio.Task[JsonObject]) -> None:
        self._tasks.discard(task)
        with suppress(asyncio.CancelledError):
            task.exception()  # its host may never come back for it, and asyncio would complain


def _identity(host: Host, params: types.InputResponseRequestParams) -> str:
    asked = params.model_dump(mode="json", exclude={"meta", "input_responses", "request_state"})
    return digest(host.request.method, asked)
