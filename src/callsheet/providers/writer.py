"""Builds request bodies, encoding each message and tool definition only once.

A body is kept as JSON bytes whose history list is still open. Each turn appends its new messages
and closes a copy, so a long conversation is never encoded again from its start.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic_core import PydanticSerializationError, to_json

from callsheet.errors import UsageError
from callsheet.messages import Message, Prompt, Reply, Results, files_in
from callsheet.providers.backend import FREE, Choice
from callsheet.providers.codec import Callers, Codec, Continuing, StrictByMode
from callsheet.providers.errors import ProviderError
from callsheet.providers.media import check_first_prompt, fitted
from callsheet.providers.rejected_content import FilteredMessages, RefusedFiles
from callsheet.text import JsonObject, clean_json, digest

_Paired = TypeVar("_Paired", Reply, Results)

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_FILLER_REPLY = Reply("OK.")
_CACHE_KEY = "prompt_cache_key"
_CACHEABLE_BYTES = 4096  # about the 1,024 tokens below which nothing is cached
_FILLER_PROMPT = Prompt("(Go on.)")
_ABOUT_ROLES = re.compile(
    r"must alternate|(successive|consecutive) (user|assistant)|role '?user'? after role"
    r"|function call turn comes|(start|begin) with a user|first message must",
    re.IGNORECASE,
)
_INSTRUCTION_FIELDS = {"system", "instructions", "systemInstruction", "system_instruction"}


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


@dataclass(frozen=True, slots=True)
class Opening:
    """The start of a request's body: every fixed field, then the history list, left open."""

    head: bytes
    choice_fields: JsonObject  # a tool choice extends these, so they are written with it, last
    continuing: Continuing | None  # the codec, if it is one; `isinstance` is too slow to repeat
    cache_key: str | None  # written last, as a long conversation gets its own


def encode_opening(
    codec: Codec, instructions: str | None, tools: list[JsonObject], *, strict: bool = False
) -> Opening:
    """Encode what every request with these instructions and tools starts with."""
    if instructions and (taken := codec.settings.extra.keys() & _INSTRUCTION_FIELDS):
        raise UsageError(
            f"{min(taken)} in extra would replace the agent's instructions. "
            "Put all of the text in Agent(instructions=)."
        )
    opening = codec.strict_opening if strict and isinstance(codec, StrictByMode) else codec.opening
    fields = {**opening(instructions, tools), **codec.settings.extra}
    cache_key = None if _CACHE_KEY in codec.settings.extra else fields.pop(_CACHE_KEY, None)
    choice_fields = {
        name: fields.pop(name) for name in codec.choice(Choice("none")) if name in fields
    }
    fields[codec.history_field] = fields.pop(codec.history_field)
    continuing = codec if isinstance(codec, Continuing) else None
    return Opening(_encode(fields).removesuffix(b"]}"), choice_fields, continuing, cache_key)


def portable_id(call_id: str) -> str:
    """An id that every protocol accepts. It is deterministic, so a call and its result agree."""
    return call_id if _PORTABLE_ID.fullmatch(call_id) else f"call_{digest(call_id)}"


def _short_id(call_id: str) -> str:
    return call_id if _SHORT_ID.fullmatch(call_id) else digest(call_id)[:9]


def with_accepted_ids(codec: Codec, message: _Paired, *, own: bool) -> _Paired:
    """The message with call ids that this server accepts. `own` says that it issued them."""
    if codec.settings.traits.short_ids:
        return _with_ids(message, _short_id)
    return message if own else _with_ids(message, portable_id)


def filler_before(codec: Codec, last_role: str | None, item: JsonObject) -> list[JsonObject]:
    """A filler reply to put before `item`, if the model refuses a user message after a result."""
    is_user_after_tool = last_role == "tool" and item.get("role") == "user"
    if is_user_after_tool and not codec.settings.traits.user_after_tool:
        return codec.foreign_reply(_FILLER_REPLY)
    return []


class RequestWriter:
    """Builds the request bodies of one conversation. See `codec.Callers` for "program"."""

    def __init__(self, codec: Codec, origin: str, opening: Opening, *, has_tools: bool) -> None:
        self._codec = codec
        self._continuing = opening.continuing
        self._origin = origin
        self._has_tools = has_tools
        self._head = opening.head
        self._choice_fields = opening.choice_fields
        self._shared_key = opening.cache_key
        self._abandoned: set[int] = set()  # positions of replies whose program cannot go on
        traits = codec.settings.traits
        self._alternates, self._user_after_tool = traits.alternates, traits.user_after_tool
        self._refused = RefusedFiles(origin)
        self._filtered = FilteredMessages()
        self._rewind()

    def _rewind(self) -> None:
        self._parts = [self._head]
        self._comma = b"" if self._head.endswith(b"[") else b","
        self._written = 0
        self._continuation: JsonObject = {}
        self._files = 0
        self._cache_key = self._shared_key
        self._last: JsonObject = {}  # the last item written
        self._is_users_turn = True
        self._after_own_reply = False
        self._callers: Callers = {}
        self._program: list[int] = []  # positions of the replies of a program that still waits

    def body(self, messages: Sequence[Message], choice: Choice) -> bytes:
        """The next request's body. `messages` must begin with those passed last time."""
        settings = self._codec.settings
        check_first_prompt(messages, settings.traits, settings.model)
        self._refused.read(messages)
        while self._written < len(messages):
            message = messages[self._written]
            if self._program and isinstance(message, Prompt):
                self._abandon_program()  # a waiting program accepts only results, not a prompt
                continue
            self._write(message)
            self._written += 1
        return b"".join((*self._parts, self._closing(choice)))

    def work_around(self, failure: ProviderError, messages: Sequence[Message]) -> str | None:
        """Change the history so that the provider may accept it, and say what was wrong.

        Returns `None` if there is nothing left to try.
        """
        self._rewind()
        if _ABOUT_ROLES.search(str(failure)) and (self._user_after_tool or not self._alternates):
            self._alternates, self._user_after_tool = True, False
            return "The model needs the user and the assistant to take turns"
        if self._refused.try_without(failure):
            return "The provider may have refused an image or a document"
        if self._filtered.try_without(failure, messages):
            return "The provider's content filter may have refused an earlier message"
        self._refused.end_trial()
        self._filtered.end_trial()
        return None

    def accepted(self, reply: Reply) -> Reply:
        """The reply to the last body, marked with any files that had to be left out of it."""
        self._filtered.confirm()
        return self._refused.confirm(reply)

    def drop_continuation(self, refusal: str) -> bool:
        """Stop sending continuation fields if `refusal` names one, such as an expired container.

        Returns whether it did, and so whether the request is worth sending again.
        """
        if named := any(field in refusal.lower() for field in self._continuation):
            self._continuation = {}
            if self._program:
                self._abandon_program()
        return named

    def _abandon_program(self) -> None:
        """Encode the history again, with a waiting program's calls as the model's direct calls."""
        self._abandoned.update(self._program)
        self._rewind()

    def _write(self, message: Message) -> None:
        if not isinstance(message, Reply) and (files := files_in(message)):
            traits = self._codec.settings.traits
            message = fitted(message, traits, self._refused.numbers, self._files)
            self._files += len(files)
        if not (items := self._items(self._filtered.as_sent(self._written, message))):
            return
        if self._alternates and self._is_users_turn and isinstance(message, Reply):
            items = [*self._codec.prompt(_FILLER_PROMPT), *items]
        self._is_users_turn = isinstance(message, Reply)
        for item in items:
            self._append(item)
        if self._cache_key and self._cache_key is self._shared_key:
            self._use_own_cache_key()

    def _use_own_cache_key(self) -> None:
        """Give the conversation a cache key of its own once it is longer than the shared opening.

        OpenAI sends about 15 requests a minute with one key to one cache, and the rest elsewhere.
        So a key that all runs share finds the opening, but under load not a run's own history.
        """
        history = self._parts[1:]
        if sum(map(len, history)) > max(len(self._head), _CACHEABLE_BYTES):
            self._cache_key = digest(self._shared_key, b"".join(history).decode())

    def _append(self, item: JsonObject) -> None:
        last_role = self._last.get("role")
        if item.get("role") == "user":
            if last_role == "tool" and not self._user_after_tool:
                for between in self._codec.foreign_reply(_FILLER_REPLY):
                    self._append(between)
            elif last_role == "user" and self._alternates and "content" in item:
                item = item | {"content": _joined(self._last["content"], item["content"])}
                self._comma = b"," if self._parts.pop().startswith(b",") else b""
        self._parts.append(self._comma + _encode(item))
        self._comma, self._last = b",", item

    def _closing(self, choice: Choice) -> bytes:
        if choice is FREE and not (self._continuation or self._choice_fields):
            key = self._cache_key
            return f'],"{_CACHE_KEY}":"{key}"}}'.encode() if key else b"]}"
        fields = (self._codec.choice(choice) if self._has_tools else {}) | self._continuation
        extra = self._codec.settings.extra
        fields = {name: value for name, value in fields.items() if name not in extra}
        fields |= {name: own | fields.get(name, {}) for name, own in self._choice_fields.items()}
        fields |= {_CACHE_KEY: self._cache_key} if self._cache_key else {}
        return b"]," + _encode(fields).removeprefix(b"{") if fields else b"]}"

    def _items(self, message: Message) -> list[JsonObject]:
        if isinstance(message, Prompt):
            return self._codec.prompt(message)
        if isinstance(message, Results):
            return self._codec.results(self._with_legal_ids(message), self._callers)
        return self._reply_items(message)

    def _reply_items(self, reply: Reply) -> list[JsonObject]:
        is_own = reply.origin == self._origin and reply.native is not None
        abandoned = self._written in self._abandoned
        self._after_own_reply = replayed = is_own and not abandoned
        if is_own and self._continuing:
            self._continuation = {} if abandoned else self._continuing.continuation(reply)
        reply = self._with_legal_ids(reply)
        self._callers = self._codec.callers(reply) if replayed else {}
        self._program = [*self._program, self._written] if self._callers else []
        return self._codec.own_reply(reply) if replayed else self._codec.foreign_reply(reply)

    def _with_legal_ids(self, message: _Paired) -> _Paired:
        return with_accepted_ids(self._codec, message, own=self._after_own_reply)


def _joined(first: str | list[JsonObject], second: str | list[JsonObject]) -> Any:
    """The content of two user messages, as that of one."""
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [
        part
        for content in (first, second)
        for part in ([{"type": "text", "text": content}] if isinstance(content, str) else content)
    ]


def _with_ids(message: _Paired, legal: Callable[[str], str]) -> _Paired:
    if isinstance(message, Reply):
        return replace(message, calls=tuple(replace(c, id=legal(c.id)) for c in message.calls))
    results = tuple(replace(result, call_id=legal(result.call_id)) for result in message.results)
    return replace(message, results=results)


def _encode(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:  # a lone surrogate in text that the application wrote
        return to_json(clean_json(value), inf_nan_mode="null")
