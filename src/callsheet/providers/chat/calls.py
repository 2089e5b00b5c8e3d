"""Tool calls from streamed fragments, whose indexes and ids may be missing, reused or repeated."""

import re

from callsheet.messages import ToolCall
from callsheet.providers.arguments import argument_text, join_fragments, parse_call
from callsheet.providers.errors import ProviderError
from callsheet.text import JsonObject

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_NO_INDEX = object()


class CallAssembler:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._by_index: dict[int | None, _Draft] = {}
        self._by_id: dict[tuple[int | None, str], _Draft] = {}
        self._announced: list[ToolCall] = []
        self._announcing = True
        self._flowing: object = _NO_INDEX  # the index under which the last call's text goes on

    def add_whole(self, call: JsonObject) -> None:
        self._open().add(_Fragment(call))

    def add_fragment(self, fields: JsonObject) -> list[ToolCall]:
        """Returns the calls that are now certain to be whole."""
        index, function = fields.get("index"), fields.get("function") or {}
        # Nearly every fragment is an index and a piece of the arguments, and can begin nothing.
        is_bare = index == self._flowing and len(fields) == 2 and len(function) == 1
        if is_bare and isinstance(text := function.get("arguments"), str):
            self._drafts[-1].texts.append(text)
            return []
        fragment = _Fragment(fields)
        draft = self._by_id.get((index, fragment.id)) or self._by_index.get(index)
        if draft is not None and draft.is_repeated_by(fragment):
            return []
        if draft is None:
            draft = self._open()
        elif draft.is_followed_by(fragment):
            draft = self._open("" if fragment.id else draft.name)
        draft.add(fragment)
        self._by_index[index] = self._by_index[None] = draft
        if fragment.id:
            self._by_id[index, fragment.id] = self._by_id[None, fragment.id] = draft
        flows = index is not None and draft is self._drafts[-1] and not draft.is_named_again
        self._flowing = index if flows else _NO_INDEX
        return self._announce()

    def finish(self, *, cut_off: bool) -> tuple[ToolCall, ...]:
        """Fragments can interleave, so a token limit also cuts off every call still open."""
        calls = tuple(
            draft.call(cut_off=cut_off and (draft is self._drafts[-1] or not draft.is_closed()))
            for draft in self._drafts
        )
        if list(calls[: len(self._announced)]) != self._announced:
            raise ProviderError(
                "The stream went back to a call that was complete", kind="bad_reply", retryable=True
            )
        return calls

    def native(self) -> list[JsonObject]:
        return [draft.native() for draft in self._drafts]

    def _open(self, name: str = "") -> "_Draft":
        self._drafts.append(draft := _Draft(name))
        self._flowing = _NO_INDEX
        return draft

    def _announce(self) -> list[ToolCall]:
        start = len(self._announced)
        while self._announcing and len(self._announced) < len(self._drafts) - 1:
            draft = self._drafts[len(self._announced)]
            if not (draft.name and draft.is_closed()):
                break
            if (call := draft.call()).fault:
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


class _Draft:
    """One call so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._id = ""
        self.is_named_again = False
        self._others: JsonObject = {}
        self.texts: list[str] = []
        self._braces = _Braces()

    def add(self, fragment: _Fragment) -> None:
        self._id = self._id or fragment.id
        self.is_named_again = bool(self.name and fragment.name) and not fragment.text
        self.name = fragment.name or self.name
        self.texts.append(fragment.text)
        for field, value in fragment.fields.items():
            if value is not None and field not in ("index", "id", "function"):
                self._others[field] = value

    def is_repeated_by(self, fragment: _Fragment) -> bool:
        """Some servers end a stream by sending each call again, whole."""
        if not (fragment.id and fragment.id == self._id and fragment.name == self.name):
            return False
        return self._is_closed_before(fragment) and fragment.text == "".join(self.texts)

    def is_followed_by(self, fragment: _Fragment) -> bool:
        """Whether a fragment that came in this call's place belongs to a new call."""
        if fragment.id and self._id and fragment.id != self._id:
            return bool(fragment.name) or self.is_closed()
        if fragment.name and self.name and fragment.name != self.name:
            return True
        return (bool(fragment.name) or self.is_named_again) and self._is_closed_before(fragment)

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
