"""Follows a reply that the provider delivers over several requests, as Gemini does a long one.

Each further request is the first one again, with the fields that the last response asked for.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from pydantic_core import to_json

from callsheet.events import Retrying, TextDelta
from callsheet.messages import Reply, ToolCall
from callsheet.providers.backend import CallFragment, Listener, ReplyEvent
from callsheet.providers.reader import ReplyReader
from callsheet.providers.stops import WITHOUT_CALLS

MAX_REQUESTS = 8  # a run's limits are checked only between replies

NewReader: TypeAlias = Callable[[str], ReplyReader]
Send: TypeAlias = Callable[[bytes, NewReader, Listener], Awaitable[Reply]]


async def whole_reply(send: Send, body: bytes, new_reader: NewReader, listener: Listener) -> Reply:
    """Send `body` and return the reply. If it is still unfinished, its `stop` is `"length"`."""
    readers: list[ReplyReader] = []

    def remembered_reader(content_type: str) -> ReplyReader:
        readers[:] = [new_reader(content_type)]
        return readers[0]

    reply = await send(body, remembered_reader, listener)
    for _ in range(MAX_REQUESTS - 1):
        if not (fields := readers[0].resume_with):
            break
        resumed = body.removesuffix(b"}") + b"," + to_json(fields).removeprefix(b"{")
        rest = await send(resumed, remembered_reader, partial(_forward, reply, listener))
        reply = _joined(reply, rest)
    return reply


def _forward(start: Reply, listener: Listener, event: ReplyEvent) -> None:
    """Report an event of a later response as part of the reply that began with `start`."""
    if isinstance(event, CallFragment):
        listener(replace(event, position=len(start.calls) + event.position))
    elif not isinstance(event, ToolCall):  # it would be announced ahead of earlier calls
        listener(event)
    if isinstance(event, Retrying) and start.text:  # the listener has discarded it
        listener(TextDelta(start.text))


def _joined(start: Reply, rest: Reply) -> Reply:
    return replace(
        rest,
        text=start.text + rest.text,
        calls=() if rest.stop in WITHOUT_CALLS else start.calls + rest.calls,
        usage=start.usage + rest.usage,
        native=start.native + rest.native,
        taint=start.taint | rest.taint,
        provider_calls=start.provider_calls + rest.provider_calls,
    )
