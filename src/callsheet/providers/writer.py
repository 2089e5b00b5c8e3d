"""From a conversation to request bodies, encoding each message and definition once."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from callsheet.errors import UsageError
from callsheet.messages import Message, Prompt, Reply
from callsheet.providers.backend import Choice
from callsheet.providers.codec import Codec
from callsheet.text import JsonObject, clean_json, digest

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def check_extra(codec: Codec) -> None:
    """Refuse `extra` fields that cannot be sent, or that would displace the conversation."""
    extra = codec.settings.extra
    if taken := sorted(extra.keys() & {codec.history_field, "tools", "tool_choice", "stream"}):
        raise UsageError(
            f"extra cannot set {', '.join(taken)}. Use the arguments of Model and Agent instead."
        )
    try:
        to_json(extra)
    except PydanticSerializationError as error:
        raise UsageError(f"extra must hold only JSON values. {error}") from None


def encode_opening(codec: Codec, instructions: str | None, tools: list[JsonObject]) -> bytes:
    """A request's body, left open at the end of its history."""
    fields = {**codec.opening(instructions, tools), **codec.settings.extra}
    fields[codec.history_field] = fields.pop(codec.history_field)
    return _encode(fields).removesuffix(b"]}")


def portable_id(call_id: str) -> str:
    """An id that every protocol accepts. Being pure, it gives a call and its result the same."""
    return call_id if _PORTABLE_ID.fullmatch(call_id) else f"call_{digest(call_id)}"


class RequestWriter:
    """The bodies of one conversation's requests."""

    def __init__(self, codec: Codec, origin: str, opening: bytes, *, has_tools: bool) -> None:
        self._codec = codec
        self._origin = origin
        self._has_tools = has_tools
        self._parts = [opening]
        self._comma = b"" if opening.endswith(b"[") else b","
        self._written = 0
        self._after_own_reply = False

    def body(self, messages: Sequence[Message], choice: Choice) -> bytes:
        """`messages` must extend those of the call before."""
        for message in messages[self._written :]:
            for item in self._items(message):
                self._parts.append(self._comma + _encode(item))
                self._comma = b","
            self._written += 1
        return b"".join((*self._parts, self._closing(choice)))

    def _closing(self, choice: Choice) -> bytes:
        fields = self._codec.choice(choice) if self._has_tools else {}
        extra = self._codec.settings.extra
        fields = {name: value for name, value in fields.items() if name not in extra}
        return b"]," + _encode(fields).removeprefix(b"{") if fields else b"]}"

    def _items(self, message: Message) -> list[JsonObject]:
        if isinstance(message, Prompt):
            return self._codec.prompt(message)
        if isinstance(message, Reply):
            self._after_own_reply = message.origin == self._origin and message.native is not None
            if self._after_own_reply:
                return self._codec.own_reply(message)
            calls = tuple(replace(call, id=portable_id(call.id)) for call in message.calls)
            return self._codec.foreign_reply(replace(message, calls=calls))
        if self._after_own_reply:
            return self._codec.results(message)
        results = tuple(replace(r, call_id=portable_id(r.call_id)) for r in message.results)
        return self._codec.results(replace(message, results=results))


def _encode(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:  # a lone surrogate in text that the application wrote
        return to_json(clean_json(value), inf_nan_mode="null")
