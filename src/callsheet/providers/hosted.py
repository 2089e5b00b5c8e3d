"""The `Backend` for a model behind HTTP: a codec, a schema dialect and a transport."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from callsheet.events import Retrying
from callsheet.messages import Message, Reply, ToolCall
from callsheet.providers.adapter import Adapter
from callsheet.providers.backend import FREE, Choice, Listener, ReplyEvent
from callsheet.providers.codec import Codec
from callsheet.providers.continuation import whole_reply
from callsheet.providers.dialects import Adapted
from callsheet.providers.errors import ProviderError, blames_schemas
from callsheet.providers.http.transport import Transport
from callsheet.providers.presets import Endpoint
from callsheet.providers.reader import ReplyReader
from callsheet.providers.text_calls import TextCallDetector
from callsheet.providers.writer import Opening, RequestWriter, check_extra, encode_opening
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

log = logging.getLogger("callsheet")


class HostedBackend:
    def __init__(
        self,
        codec: Codec,
        endpoint: Endpoint,
        *,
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
        # Servers that share a protocol do not accept each other's signatures and extra fields.
        self.origin = f"{endpoint.provider}@{endpoint.url.hostname}"
        self.transport = Transport(
            endpoint.locate(codec.path),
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
        return _Prefix(self, instructions, tools, provider_tools)

    async def aclose(self) -> None:
        await self.transport.aclose()


@dataclass(frozen=True, slots=True)
class _EncodedPrefix:
    """A prefix's instructions and tools as sent. It is replaced if strict mode is refused."""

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

    def disable_strict(self, refusal: ProviderError) -> None:
        """Encode the tools again without strict mode, for every conversation from now on."""
        if self.encoded.is_strict:  # or else another conversation was refused first
            self.encoded = self._encode(self.backend.adapter.adapt(self._tools, strict=False))
            log.warning(
                "Strict mode is now off for these tools, whose arguments are still validated here. "
                "Model(strict=False) saves the refused request. %s",
                refusal,
            )

    def _encode(self, adapted: Adapted) -> _EncodedPrefix:
        listed = self.backend.codec.tools(adapted.definitions, self._provider_tools)
        opening = encode_opening(self.backend.codec, self._instructions, listed)
        names = frozenset(tool.name for tool in adapted.definitions)
        return _EncodedPrefix(adapted, names, opening, bool(listed))


class _Conversation:
    def __init__(self, prefix: _Prefix) -> None:
        self._prefix = prefix
        self._backend = prefix.backend
        self._new_reader = partial(ReplyReader, self._backend.codec, self._backend.origin)
        self._reset_writer()

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        try:
            reply = await self._request(messages, choice, listener)
        except ProviderError as failure:
            if failure.kind == "bad_call":
                log.info("The provider refused its model's call. %s", failure)
                model = self._backend.codec.settings.model
                return Reply(stop="invalid", model=model, origin=self._backend.origin)
            if (reason := self._drop_refused_feature(failure)) is None:
                raise
            listener(Retrying(reason, 1, 0.0))
            return await self.reply(messages, choice, listener)
        reply = self._writer.accepted(reply)
        if not reply.calls:
            offered, may_call = self._encoded.names, choice.mode != "none"
            reply = self._backend.text_calls.review(reply, offered, messages, may_call=may_call)
        calls = tuple(map(self._encoded.restored, reply.calls))
        return reply if calls == reply.calls else replace(reply, calls=calls)

    def _drop_refused_feature(self, failure: ProviderError) -> str | None:
        """Drop what the provider refused, if the request can do without it.

        Returns the reason to report for the retry, or `None` if there is nothing to drop.
        """
        if failure.kind == "bad_request" and self._writer.drop_continuation(str(failure)):
            return "The provider no longer has what its last reply left behind"
        if self._encoded.is_strict and blames_schemas(failure):
            self._prefix.disable_strict(failure)
            self._reset_writer()
            return "The provider refused the strict schemas"
        return self._writer.work_around(failure)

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
        return await whole_reply(self._backend.transport.request, body, self._new_reader, forward)
