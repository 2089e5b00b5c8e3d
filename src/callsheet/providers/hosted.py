"""The `Backend` for a model behind HTTP: a codec, a schema dialect and a transport."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from pydantic_core import to_json

from callsheet.events import Retrying
from callsheet.messages import Message, Reply, ToolCall
from callsheet.providers.adapter import Adapter
from callsheet.providers.backend import FREE, Choice, Listener, ReplyEvent
from callsheet.providers.codec import Codec
from callsheet.providers.continuation import whole_reply
from callsheet.providers.converse import frames
from callsheet.providers.dialects import Adapted
from callsheet.providers.errors import ProviderError, blames_schemas
from callsheet.providers.http.auth import Authorizer, Headers
from callsheet.providers.http.transport import Transport
from callsheet.providers.presets import Endpoint
from callsheet.providers.reader import ReplyReader
from callsheet.providers.text_calls import TextCallDetector
from callsheet.providers.truncation import TruncationDetector
from callsheet.providers.writer import Opening, RequestWriter, check_extra, encode_opening
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

log = logging.getLogger("callsheet")

# Fields that we add unasked and can do without, and how a server that lacks them names them.
_OPTIONAL_FIELDS = {
    "stream_options": r"stream_options|include_usage",
    "prompt_cache_key": r"prompt_cache_key",
    "cache_control": r"(?<!\d\.)cache_control",  # not that of a block, as in `system.0.`
}


@runtime_checkable
class Finishing(Protocol):
    """A codec whose protocol has rules for a request as a whole."""

    def finished(self, body: bytes) -> bytes:
        """The body to send, given the one that was built message by message."""
        ...


class HostedBackend:
    """What all of a hosted model's prefixes and conversations share."""

    def __init__(
        self,
        codec: Codec,
        endpoint: Endpoint,
        *,
        headers: Headers,
        strict: bool,
        recover_calls: bool,
        retries: int,
        timeout: float,
    ) -> None:
        check_extra(codec)
        self.codec = codec
        self.defers_tools = codec.settings.traits.defers_tools
        self.context_tokens = codec.settings.traits.context_tokens
        self.adapter = Adapter(codec.settings, strict=strict)
        self.text_calls = TextCallDetector(codec.settings, recover=recover_calls)
        self.origin = endpoint.origin
        self.refused_fields: frozenset[str] = frozenset()
        self.finished = codec.finished if isinstance(codec, Finishing) else None
        url = endpoint.locate(codec.path)
        authorizer = Authorizer(
            url.geturl(),
            codec.headers,
            endpoint.key,
            endpoint.headers,
            headers,
            endpoint.credentials,
        )
        self.transport = Transport(
            url, authorizer, direct=endpoint.direct, retries=retries, timeout=timeout
        )

    def reader(self, content_type: str) -> ReplyReader:
        """A reader for one response."""
        if frames.CONTENT_TYPE in content_type:
            return frames.FrameReader(self.codec, self.origin)
        return ReplyReader(self.codec, self.origin, content_type)

    def prefix(
        self,
        instructions: str | None,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool] = (),
    ) -> "_Prefix":
        return _Prefix(self, instructions, tools, provider_tools)

    async def aclose(self) -> None:
        await self.transport.aclose()


@dataclass(frozen=True, slots=True)
class _EncodedPrefix:
    """A prefix's instructions and tools as sent. It is replaced if any of it is refused."""

    adapted: Adapted
    names: frozenset[str]
    opening: Opening
    has_tools: bool

    @property
    def is_strict(self) -> bool:
        return any(tool.strict for tool in self.adapted.definitions)

    def narrowed(self, choice: Choice) -> Choice:
        """`choice` without the tools that could not be sent, which a request must not name."""
        if self.names.issuperset(choice.names):
            return choice
        names = tuple(name for name in choice.names if name in self.names)
        return replace(choice, names=names) if names else Choice("none")

    def restored(self, call: ToolCall) -> ToolCall:
        """The call with its own argument names, where the dialect had to send aliases."""
        if call.fault or call.name not in self.names:
            return call
        arguments = self.adapted.restore(call.name, call.arguments)
        return call if arguments is call.arguments else replace(call, arguments=arguments)


class _Prefix:
    def __init__(
        self,
        backend: HostedBackend,
        instructions: str | None,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool],
    ) -> None:
        self.backend = backend
        self._instructions = instructions
        self._tools = tools
        self._provider_tools = provider_tools
        self.traits = backend.codec.settings.traits.with_provider_tools(provider_tools)
        self.encoded = self._encode(backend.adapter.adapt(tools, provider_tools))
        backend.adapter.report(tools, self.encoded.adapted)

    def converse(self) -> "_Conversation":
        return _Conversation(self)

    def enforces(self, choice: Choice) -> bool:
        return self.traits.enforces(choice) and self.backend.codec.enforces(choice)

    def truncation_detector(self) -> TruncationDetector | None:
        if not self.traits.drops_overflow:
            return None
        texts = [self._instructions or "", *(tool.description for tool in self._tools)]
        return TruncationDetector(self.backend.codec.settings.model, texts)

    def disable_strict(self, refusal: ProviderError) -> None:
        """Encode the tools again without strict mode, for every conversation from now on."""
        if self.encoded.is_strict:  # or else another conversation was refused first
            self.encoded = self._encode(self.backend.adapter.adapt(self._tools, strict=False))
            log.warning(
                "Strict mode is now off for these tools, whose arguments are still validated here. "
                "Model(strict=False) saves the refused request. %s",
                refusal,
            )

    def leave_out(self, field: str) -> None:
        """Encode again without a field that the server does not know, as will later prefixes."""
        self.backend.refused_fields |= {field}
        self.encoded = self._encode(self.encoded.adapted)
        log.info("The server refused %s, which is no longer sent.", field)

    def _encode(self, adapted: Adapted) -> _EncodedPrefix:
        listed = self.backend.codec.tools(adapted.definitions, self._provider_tools)
        strict = any(tool.strict for tool in adapted.definitions)
        opening = encode_opening(self.backend.codec, self._instructions, listed, strict=strict)
        names = frozenset(tool.name for tool in adapted.definitions)
        if refused := self.backend.refused_fields:
            kept = {name: value for name, value in _fields(opening).items() if name not in refused}
            opening = replace(opening, head=to_json(kept).removesuffix(b"]}"))
        return _EncodedPrefix(adapted, names, opening, bool(listed))


class _Conversation:
    def __init__(self, prefix: _Prefix) -> None:
        self._prefix = prefix
        self._truncation = prefix.truncation_detector()
        self._backend = prefix.backend
        self._reset_writer()

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        try:
            reply = await self._request(messages, choice, listener)
        except ProviderError as failure:
            if failure.kind == "bad_call":
                log.info("The provider refused its model's call. %s", failure)
                model = self._backend.codec.settings.model
                return Reply(stop="invalid", model=model, origin=self._backend.origin)
            if (reason := self._drop_refused_feature(failure, messages)) is None:
                raise
            listener(Retrying(reason, 1, 0.0))
            return await self.reply(messages, choice, listener)
        reply = self._writer.accepted(reply)
        if self._truncation:
            self._truncation.check(messages, reply)
        if not reply.calls:
            offered, may_call = self._encoded.names, choice.mode != "none"
            reply = self._backend.text_calls.review(reply, offered, messages, may_call=may_call)
        calls = tuple(map(self._encoded.restored, reply.calls))
        return reply if calls == reply.calls else replace(reply, calls=calls)

    def _drop_refused_feature(
        self, failure: ProviderError, messages: Sequence[Message]
    ) -> str | None:
        """Drop what the provider refused, if the request can do without it.

        Returns the reason to report for the retry, or `None` if there is nothing to drop.
        """
        if failure.kind == "bad_request" and self._writer.drop_continuation(str(failure)):
            return "The provider no longer has what its last reply left behind"
        if field := self._refused_field(failure):
            self._prefix.leave_out(field)
            self._reset_writer()
            return f"The server does not take {field}"
        if self._encoded.is_strict and blames_schemas(failure):
            self._prefix.disable_strict(failure)
            self._reset_writer()
            return "The provider refused the strict schemas"
        return self._writer.work_around(failure, messages)

    def _refused_field(self, failure: ProviderError) -> str | None:
        """An optional field that was sent, that `failure` names, and that the user did not set."""
        if failure.kind != "bad_request":
            return None
        sent, extra = _fields(self._encoded.opening), self._backend.codec.settings.extra
        ours = (name for name in _OPTIONAL_FIELDS if name in sent and extra.get(name) is None)
        return next((f for f in ours if re.search(_OPTIONAL_FIELDS[f], str(failure))), None)

    def _reset_writer(self) -> None:
        encoded = self._encoded = self._prefix.encoded
        self._writer = RequestWriter(
            self._backend.codec, self._backend.origin, encoded.opening, has_tools=encoded.has_tools
        )

    async def _request(
        self, messages: Sequence[Message], choice: Choice, listener: Listener
    ) -> Reply:
        def forward(event: ReplyEvent) -> None:
            listener(self._encoded.restored(event) if isinstance(event, ToolCall) else event)

        if choice is not FREE:
            choice = self._prefix.traits.accepted(self._encoded.narrowed(choice))
        body = self._writer.body(messages, choice)
        backend = self._backend
        if backend.finished:
            body = backend.finished(body)
        return await whole_reply(backend.transport.request, body, backend.reader, forward)


def _fields(opening: Opening) -> JsonObject:
    fields: JsonObject = json.loads(opening.head + b"]}")
    return fields
