"""Reads AWS's binary event stream, in which Converse sends a reply as it is written."""

import json
import struct
from typing import Any

from callsheet.providers.codec import Codec, Delta
from callsheet.providers.converse.failures import failure_in_stream
from callsheet.providers.errors import ProviderError
from callsheet.providers.reader import ReplyReader

CONTENT_TYPE = "application/vnd.amazon.eventstream"


class FrameReader(ReplyReader):
    """Passes each frame on as a server-sent event, so that one reader checks all replies."""

    def __init__(self, codec: Codec, origin: str) -> None:
        from botocore.eventstream import EventStreamBuffer

        super().__init__(codec, origin, "text/event-stream")
        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[Delta]:
        from botocore.eventstream import ParserError

        try:
            self._frames.add_data(chunk)
            frames = list(self._frames)
        except (ParserError, struct.error, LookupError, ValueError) as error:
            raise ProviderError(
                f"The stream is damaged: {error}", kind="connection", retryable=True
            ) from None
        read = super().feed
        return [delta for frame in frames for delta in read(_as_event(frame))]


def _as_event(frame: Any) -> bytes:
    """The frame as `{its name: its payload}`, which is how AWS's SDKs present it too."""
    headers, payload = frame.headers, frame.payload
    if headers.get(":message-type") != "event":
        name = headers.get(":exception-type") or headers.get(":error-code")
        raise failure_in_stream(str(name), str(headers.get(":error-message") or _message(payload)))
    name = json.dumps(str(headers.get(":event-type"))).encode()
    return b"data: {%b:%b}\n\n" % (name, b" ".join(payload.splitlines()) or b"{}")


def _message(payload: bytes) -> str:
    text = payload.decode(errors="replace")
    try:
        return str(json.loads(text)["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return text
