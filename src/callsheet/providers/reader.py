"""Reads the bytes of a response, streamed or whole, into a `Reply`."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from callsheet.messages import Reply
from callsheet.providers.codec import Codec, Delta
from callsheet.providers.errors import ProviderError, failure_in_reply
from callsheet.providers.think_tags import ThinkTagFilter, answer_in
from callsheet.text import JsonObject
from callsheet.tools.schemas import oversize

MAX_REPLY_BYTES = 64 * 2**20
MAX_DEPTH = 200  # the fast parser's limit; a deeper reply could not be encoded again

_MAX_TOKENS = 2**40
_WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

_DATA = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?data:(.*)")  # a byte order mark may come first
_KEEP_ALIVE = re.compile(
    rb'(?i):.*|null|["\[]?(?:ping|pong|heartbeat|keep[-_ ]?alive|processing)["\]]?'
)
# The only events whose name matters, since their data need not follow the protocol.
_SPECIAL_EVENT = re.compile(rb"event: ?(error|ping|heartbeat|keep[-_]?alive)(?=\n|\Z)")


class ReplyReader:
    """Reads one 2xx response. Anything wrong with it raises `ProviderError`."""

    def __init__(self, codec: Codec, origin: str, content_type: str) -> None:
        self._decoder = codec.decoder()
        self._origin = origin
        self._stream = _EventStream() if "text/event-stream" in content_type.lower() else None
        self._body: list[bytes] = []
        self._size = 0
        self._done = False
        self._think_tags = ThinkTagFilter()

    @property
    def resume_with(self) -> JsonObject:
        """The fields that ask for the rest of the reply, if the provider has more of it."""
        return getattr(self._decoder, "resume_with", {})

    def feed(self, chunk: bytes) -> list[Delta]:
        """Take the next bytes, split anywhere, and return the deltas that they complete."""
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise ProviderError(
                f"The reply is over the limit of {MAX_REPLY_BYTES // 2**20} MiB: set max_tokens",
                kind="bad_reply",
            )
        if self._stream is None:
            self._body.append(chunk)
            return []
        return self._decode(self._stream.feed(chunk))

    def finish(self) -> tuple[list[Delta], Reply]:
        """The last deltas, and the reply."""
        rest = self._stream.rest() if self._stream else b"".join(self._body).strip()
        try:
            deltas = self._decode([rest])
        except ProviderError as error:
            unparsable = isinstance(error.__cause__, json.JSONDecodeError)
            if unparsable and (self._stream or rest.startswith((b"{", b"["))):
                raise _ended_early() from None
            raise
        if not (self._done or self._decoder.stopped):
            raise _ended_early() if self._stream or not rest else _not_the_protocol(rest)
        try:
            reply = _checked(self._decoder.finish(self._origin))
            answer = answer_in(reply.text, may_be_open=not reply.calls)
        except _WRONG_SHAPE as error:
            raise _not_the_protocol(repr(error).encode()) from error
        deltas += self._think_tags.flush()
        return deltas, reply if answer is reply.text else replace(reply, text=answer)

    def _decode(self, payloads: list[bytes]) -> list[Delta]:
        deltas: list[Delta] = []
        for data in payloads:
            if data == b"[DONE]":
                self._done = True
            if self._done or not data:
                continue
            try:
                parsed = _parse(data)
                # Gemini's stream is a list, when it is not asked for events.
                for event in parsed if type(parsed) is list else (parsed,):
                    if event.get("error") or event.get("object") == "error":
                        raise failure_in_reply(event)
                    deltas += self._decoder.feed(event)
            except _WRONG_SHAPE as error:
                if not (self._stream and _KEEP_ALIVE.fullmatch(data)):
                    raise _not_the_protocol(data) from error
        return deltas if self._think_tags.is_done else self._think_tags.filter(deltas)


def _parse(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # the fast parser refuses lone surrogates, which models do write
        pass
    with suppress(RecursionError):
        parsed = json.loads(data.decode("utf-8-sig", "replace"))
        if not oversize([parsed], depth=MAX_DEPTH + 1, values=MAX_REPLY_BYTES):
            return parsed
    raise ProviderError(
        f"The reply is over the limit of {MAX_DEPTH} levels of nesting", kind="bad_reply"
    )


def _checked(reply: Reply) -> Reply:
    """Validate the fields that decoders copy unchecked, since budgets and stores rely on them."""
    usage = reply.usage
    counts = usage.input, usage.output, usage.cached, usage.cache_write, usage.reasoning
    if min(counts) < 0 or max(counts) > _MAX_TOKENS:
        raise ValueError("a count of tokens is out of range")
    for call in reply.provider_calls:
        if (type(call.id), type(call.name), type(call.arguments)) != (str, str, dict):
            raise TypeError("a call of the provider's own tool has a field of the wrong type")
    return reply


def _ended_early() -> ProviderError:
    return ProviderError("The reply ended before it was whole", kind="connection", retryable=True)


def _not_the_protocol(data: bytes) -> ProviderError:
    found = data[:4096].decode(errors="replace")
    return ProviderError(f"The reply does not follow the protocol: {found}", kind="bad_reply")


class _EventStream:
    """Splits server-sent events into their data, in time linear in the stream's size."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if (
            not self._buffer
            and chunk.endswith(b"\n\n")
            and not self._after_cr
            and b"\r" not in chunk
        ):
            return _data_of(chunk[:-2])  # fast path: servers mostly write whole events
        searched = max(len(self._buffer) - 1, 0)
        self._buffer += self._with_plain_newlines(chunk)
        end = self._buffer.rfind(b"\n\n", searched)
        if end < 0:
            return []
        complete, self._buffer = self._buffer[:end], self._buffer[end + 2 :]
        return _data_of(bytes(complete))

    def rest(self) -> bytes:
        """The data of a last event that no blank line followed."""
        return b"".join(_data_of(bytes(self._buffer)))

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if not (chunk and (self._after_cr or b"\r" in chunk)):
            return chunk
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data_of(events: bytes) -> list[bytes]:
    return [*map(_event_data, events.split(b"\n\n"))]


def _event_data(event: bytes) -> bytes:
    """An event's data: nothing for a keep-alive, and for an error, JSON that says it is one."""
    # Fast path: nearly every event is one line of data, after at most a line with its name.
    head, _, data = event.partition(b"data:")
    if b"\n" not in data and (not head or (head[-1:] == b"\n" and not _SPECIAL_EVENT.search(head))):
        return data.strip()
    data = b"\n".join(_DATA.findall(event)).strip()
    name = next(filter(None, map(_SPECIAL_EVENT.match, event.split(b"\n"))), None)
    if name is None:
        return data
    if name[1] != b"error":
        return b""
    return json.dumps({"error": data.decode(errors="replace") or "No reason was given"}).encode()
