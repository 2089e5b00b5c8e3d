"""Assembles tool calls from the fragments of a Chat Completions stream.

Servers differ widely: a fragment's index and id may each be missing, reused or repeated.
"""

import re

from callsheet.messages import ToolCall
from callsheet.providers.arguments import argument_text, call_fragment, join_fragments, parse_call
from callsheet.providers.backend import CallFragment
from callsheet.providers.codec import Delta
from callsheet.providers.errors import ProviderError
from callsheet.text import JsonObject, clean_text

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_NO_INDEX = object()


class CallAssembler:
    """Collects the calls of one reply, and announces each as soon as it is complete."""

    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}
        self._by_id: dict[tuple[int | None, str], _PartialCall] = {}
        self._announced: list[ToolCall] = []
        self._announcing = True
        self._current_index: object = _NO_INDEX  # the index of the call now streaming

    def add_whole(self, call: JsonObject) -> list[Delta]:
        (partial := self._open()).add(_Fragment(call))
        return partial.show()

    def add_fragment(self, fields: JsonObject) -> list[Delta]:
        """Returns the calls that are now certain to be whole, and the new argument text."""
        index, function = fields.get("index"), fields.get("function") or {}
        # Fast path: nearly every fragment is only more arguments for the current call.
        is_bare = index == self._current_index and len(fields) == 2 and len(function) == 1
        if is_bare and isinstance(text := function.get("arguments"), str):
            self._calls[-1].texts.append(text)
            return self._calls[-1].show()
        fragment = _Fragment(fields)
        partial = self._by_id.get((index, fragment.id)) or self._by_index.get(index)
        if partial is not None and partial.is_repeated_by(fragment):
            return []
        if partial is None:
            partial = self._open()
        elif partial.is_followed_by(fragment):
            partial = self._open("" if fragment.id else partial.name)
        partial.add(fragment)
        self._by_index[index] = self._by_index[None] = partial
        if fragment.id:
            self._by_id[index, fragment.id] = self._by_id[None, fragment.id] = partial
        is_current = index is not None and partial is self._calls[-1] and not partial.name_repeated
        self._current_index = index if is_current else _NO_INDEX
        return [*self._announce(), *partial.show()]

    def finish(self, *, cut_off: bool) -> tuple[ToolCall, ...]:
        """All the calls. A token limit cuts off the last, and any other whose JSON is open."""
        calls = tuple(
            partial.call(
                cut_off=cut_off and (partial is self._calls[-1] or not partial.is_closed())
            )
            for partial in self._calls
        )
        if list(calls[: len(self._announced)]) != self._announced:
            raise ProviderError(
                "The stream went back to a call that was complete", kind="bad_reply", retryable=True
            )
        return calls

    def native(self) -> list[JsonObject]:
        return [partial.native() for partial in self._calls]

    def _open(self, name: str = "") -> "_PartialCall":
        self._calls.append(partial := _PartialCall(len(self._calls), name))
        self._current_index = _NO_INDEX
        return partial

    def _announce(self) -> list[ToolCall]:
        start = len(self._announced)
        while self._announcing and len(self._announced) < len(self._calls) - 1:
            partial = self._calls[len(self._announced)]
            if not (partial.name and partial.is_closed()):
                break
            if (call := partial.call()).fault:
                self._announcing = False
            else:
                self._announced.append(call)
        return self._announced[start:]


class _Fragment:
    __slots__ = ("fields", "id", "name", "text")

    def __init__(self, fields: JsonObject) -> None:
        function = fields.get("function") or {}
        self.fields = fields
        self.id = str(fields.get("id") or "")
        self.name: str = function.get("name") or ""
        self.text = argument_text(function.get("arguments"))


class _PartialCall:
    """The fragments of one call so far."""

    def __init__(self, position: int, name: str) -> None:
        self._position = position
        self._first: CallFragment | None = None
        self._shown = 0
        self.name = name
        self._id = ""
        self.name_repeated = False
        self._others: JsonObject = {}
        self.texts: list[str] = []
        self._braces = _Braces()

    def add(self, fragment: _Fragment) -> None:
        self._id = self._id or fragment.id
        self.name_repeated = bool(self.name and fragment.name) and not fragment.text
        self.name = fragment.name or self.name
        self.texts.append(fragment.text)
        for field, value in fragment.fields.items():
            if value is not None and field not in ("index", "id", "function"):
                self._others[field] = value

    def show(self) -> list[Delta]:
        """The argument text that has not been reported yet, once the name is known."""
        if not self.name:
            return []
        text, self._shown = "".join(self.texts[self._shown :]), len(self.texts)
        if first := self._first:
            return (
                [CallFragment(first.position, first.id, first.name, clean_text(text))]
                if text
                else []
            )
        self._first = call_fragment(self._position, self._id, self.name, text)
        return [self._first]

    def is_repeated_by(self, fragment: _Fragment) -> bool:
        """Some servers end a stream by sending each call again, whole."""
        if not (fragment.id and fragment.id == self._id and fragment.name == self.name):
            return False
        return self._is_closed_before(fragment) and fragment.text == "".join(self.texts)

    def is_followed_by(self, fragment: _Fragment) -> bool:
        """Whether a fragment with this call's index or id in fact begins a new call."""
        if fragment.id and self._id and fragment.id != self._id:
            return bool(fragment.name) or self.is_closed()
        if fragment.name and self.name and fragment.name != self.name:
            return True
        return (bool(fragment.name) or self.name_repeated) and self._is_closed_before(fragment)

    def is_closed(self) -> bool:
        return self._braces.closed(self.texts)

    def call(self, *, cut_off: bool = False) -> ToolCall:
        return parse_call(self._id, self.name, join_fragments(self.texts), cut_off=cut_off)

    def native(self) -> JsonObject:
        function = {"name": self.name, "arguments": join_fragments(self.texts)}
        return {"id": self._id, **self._others, "function": function}

    def _is_closed_before(self, fragment: _Fragment) -> bool:
        return fragment.text.lstrip().startswith("{") and self.is_closed()


class _Braces:
    """Tells whether a growing JSON text has closed its object, reading each fragment once."""

    def __init__(self) -> None:
        self._read = 0
        self._depth = 0
        self._in_string = False
        self._escape = ""
        self._closed = False

    def closed(self, fragments: list[str]) -> bool:
        text = self._escape + "".join(fragments[self._read :])
        self._read, self._escape = len(fragments), ""
        for token in _STRUCTURE.findall(text):
            if token == "\\":
                self._escape = token
            elif token == '"':
                self._in_string = not self._in_string
            elif token in "{}" and not self._in_string:
                self._depth += 1 if token == "{" else -1
                self._closed = self._depth == 0
        return self._closed
