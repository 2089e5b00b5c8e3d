"""A model behind HTTP: a codec joined to the transport."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from callsheet.messages import Message, Reply
from callsheet.providers.backend import Choice, Listener
from callsheet.providers.codec import Codec
from callsheet.providers.http.transport import Transport
from callsheet.providers.presets import Endpoint
from callsheet.providers.reader import ReplyReader
from callsheet.providers.writer import RequestWriter, check_extra, encode_opening
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool


class HostedBackend:
    def __init__(self, codec: Codec, endpoint: Endpoint, *, retries: int, timeout: float) -> None:
        check_extra(codec)
        self.codec = codec
        # Servers that share a protocol do not accept each other's signatures and extra fields.
        self.origin = f"{endpoint.provider}@{endpoint.url.hostname}"
        self.transport = Transport(
            endpoint.url._replace(path=endpoint.url.path.rstrip("/") + codec.path),
            codec.headers(endpoint.key),
            secret=endpoint.key,
            retries=retries,
            timeout=timeout,
        )

    def prefix(
        self,
        instructions: str | None,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool] = (),
    ) -> "_Prefix":
        listed = self.codec.tools(tools, provider_tools)
        return _Prefix(self, encode_opening(self.codec, instructions, listed), bool(listed))

    async def aclose(self) -> None:
        await self.transport.aclose()


@dataclass(frozen=True, slots=True)
class _Prefix:
    backend: HostedBackend
    opening: bytes
    has_tools: bool

    def converse(self) -> "_Conversation":
        return _Conversation(self)

    def enforces(self, choice: Choice) -> bool:
        return self.backend.codec.enforces(choice)


class _Conversation:
    def __init__(self, prefix: _Prefix) -> None:
        codec, origin = prefix.backend.codec, prefix.backend.origin
        self._writer = RequestWriter(codec, origin, prefix.opening, has_tools=prefix.has_tools)
        self._new_reader = partial(ReplyReader, codec, origin)
        self._transport = prefix.backend.transport

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        body = self._writer.body(messages, choice)
        return await self._transport.request(body, self._new_reader, listener)
