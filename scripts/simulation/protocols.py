"""Encodes each request for every protocol, and has the loopback provider's rules judge it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from pydantic_core import from_json

from callsheet.messages import Message
from callsheet.providers.backend import Choice
from callsheet.providers.codec import Codec, Settings
from callsheet.providers.hosted import Finishing
from callsheet.providers.presets import PRESETS
from callsheet.providers.writer import Opening, RequestWriter, encode_opening
from callsheet.testing.provider.anthropic import Anthropic
from callsheet.testing.provider.chat import Chat
from callsheet.testing.provider.converse import Converse
from callsheet.testing.provider.gemini import Gemini
from callsheet.testing.provider.protocol import Rejected, WireProtocol
from callsheet.testing.provider.responses import Responses
from callsheet.tools.definition import Definition

SERVERS: dict[str, WireProtocol | Converse] = {
    "anthropic": Anthropic(),
    "openai": Responses(),
    "openai-chat": Chat(),
    "gemini": Gemini(),
    "bedrock": Converse(),
}

# Definitions are no part of a history, and to check the real ones each time would be slow.
_TOOL = Definition("look", "Look.", {"type": "object", "properties": {}})


class Requests:
    """One conversation on one protocol. As in a real one, each message is encoded once."""

    def __init__(self, protocol: str) -> None:
        self._protocol, self._server = protocol, SERVERS[protocol]
        codec, opening, self._finished = _encoding(protocol)
        self._writer = RequestWriter(codec, protocol, opening, has_tools=True)

    def errors(self, messages: Sequence[Message], choice: Choice) -> Iterator[str]:
        """Why the provider would refuse the next request, if it would."""
        body = from_json(self._finished(self._writer.body(messages, choice)))
        try:
            self._server.check({"model": self._server.default_model} | body)
        except Rejected as rejection:
            yield f"{self._protocol}: {rejection}"


@cache
def _encoding(protocol: str) -> tuple[Codec, Opening, Callable[[bytes], bytes]]:
    preset, model = PRESETS[protocol], SERVERS[protocol].default_model
    codec = preset.codec(Settings(model, traits=preset.quirks.traits(model, {})))
    opening = encode_opening(codec, None, codec.tools([_TOOL], ()))
    return codec, opening, codec.finished if isinstance(codec, Finishing) else bytes
