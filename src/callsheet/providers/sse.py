"""The framing of server-sent events."""

from codecs import BOM_UTF8

_DATA = (b"data:", BOM_UTF8 + b"data:")


class EventStream:
    """Splits a stream into the data of its events, in time linear in its size."""

    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if not chunk:
            return []
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        unended = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._unended:
            lines[0] = b"".join((*self._unended, lines[0]))
            self._unended.clear()
        if unended:
            self._unended.append(unended)
        return self._events(lines)

    def rest(self) -> bytes:
        """The data of a last event that no blank line followed."""
        return b"".join(self._events([b"".join(self._unended), b""]))

    def _events(self, lines: list[bytes]) -> list[bytes]:
        events, data = [], self._data
        for line in lines:
            if line:
                if line.startswith(_DATA):
                    data.append(line.partition(b":")[2])
            elif data:
                events.append(b"\n".join(data).strip())
                data.clear()
        return events
