"""A conversation as server-sent events, until its run comes to rest."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, Protocol

from pydantic_core import to_json
from starlette.responses import StreamingResponse

from callsheet.text import JsonObject
from callsheet.web.conversation import Conversation
from callsheet.web.following import KEEP_ALIVE_SECONDS
from callsheet.web.hosts import Host


class Encoder(Protocol):
    """One stream in one protocol. `trailer` follows its last event."""

    headers: Mapping[str, str]
    trailer: bytes

    @property
    def is_complete(self) -> bool:
        """Whether the stream is over although the run goes on."""
        ...

    def begin(self) -> Iterator[JsonObject]: ...

    async def prepare(self) -> None:
        """Read what the next `update` needs of the history."""
        ...

    def update(self) -> Iterator[JsonObject]:
        """The events for what has changed in the conversation."""
        ...

    def end(self) -> Iterator[JsonObject]: ...

    def fail(self) -> Iterator[JsonObject]:
        """The events that end a stream whose run cannot be read."""
        ...


def respond(host: Host, conversation: Conversation, encoder: Encoder) -> StreamingResponse:
    """Closing the response stops nothing but itself."""
    headers = {"x-accel-buffering": "no", **encoder.headers}  # nginx would hold the events back
    return StreamingResponse(
        _frames(host, conversation, encoder), headers=headers, media_type="text/event-stream"
    )


def as_json(value: Any) -> bytes:
    """JSON that a browser can parse, which NaN is not."""
    return to_json(value, inf_nan_mode="null")


async def _frames(host: Host, conversation: Conversation, encoder: Encoder) -> AsyncIterator[bytes]:
    follower, last_sent = conversation.follower, time.monotonic()
    try:
        yield _framed(encoder.begin())
        while True:
            await follower.refresh()
            await encoder.prepare()
            await conversation.load_permissions()
            frames = _framed(encoder.update())
            if encoder.is_complete or not follower.is_active:
                break
            if frames or time.monotonic() - last_sent >= KEEP_ALIVE_SECONDS:
                yield frames or b": keep-alive\n\n"
                last_sent = time.monotonic()
            await follower.wait()
        frames += _framed(encoder.end())
    except Exception as error:
        host.log_failure(f"A stream of conversation {conversation.id} failed.", error)
        frames = _framed(encoder.fail())
    yield frames + encoder.trailer


def _framed(events: Iterable[JsonObject]) -> bytes:
    return b"".join([b"data: %b\n\n" % as_json(event) for event in events])
