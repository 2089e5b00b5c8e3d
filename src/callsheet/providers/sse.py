"""The framing of server-sent events."""

import re

_DATA = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?data:(.*)")  # a byte order mark may come first


class EventStream:
    """Splits a stream into the data of its events, in time linear in its size."""

    def __init__(self) -> None:
        self._unended = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        searched = max(len(self._unended) - 1, 0)
        self._unended += self._with_plain_newlines(chunk)
        end = self._unended.rfind(b"\n\n", searched)
        if end < 0:
            return []
        ended, self._unended = self._unended[:end], self._unended[end + 2 :]
        return _data_of(bytes(ended))

    def rest(self) -> bytes:
        """The data of a last event that no blank line followed."""
        return b"".join(_data_of(bytes(self._unended)))

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if not (chunk and (self._after_return or b"\r" in chunk)):
            return chunk
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data_of(events: bytes) -> list[bytes]:
    return [b"\n".join(data).strip() for data in map(_DATA.findall, events.split(b"\n\n")) if data]
