"""Assembles tool calls from the fragments of a Chat Completions stream.

Servers differ widely. A fragment's index and id may each be missing, reused or new every time, and
its name and arguments may be split or repeated. So a fragment begins a new call only on clear
evidence. Joining two calls by mistake gives one that is malformed and does not run, whereas
splitting one could run it twice, or without its arguments.
"""

import re
from collections.abc import Hashable
from dataclasses import replace

from callsheet.messages import ToolCall
from callsheet.providers.arguments import argument_text, call_fragment, parse_call
from callsheet.providers.backend import CallFragment
from callsheet.providers.codec import Delta
from callsheet.providers.repeats import (
    check_announced,
    is_placeholder,
    repeated,
    streamed_arguments,
)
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
        self._announced_keys: set[Hashable] = set()
        self._announcing = True
        self._streamed = False
        self._current_index: object = _NO_INDEX  # the index of the call now streaming

    def add_whole(self, call: JsonObject) -> list[Delta]:
        """Take a call of a message that was not streamed."""
        (partial := self._open(None)).add(_Fragment(call))
        return partial.show()

    def add_fragment(self, fields: JsonObject) -> list[Delta]:
        """Returns the calls that are now certain to be whole, and the new argument text."""
        index, function = fields.get("index"), fields.get("function") or {}
        # Fast path: nearly every fragment is only more arguments for the current call.
        is_bare = index == self._current_index and len(fields) == 2 and len(function) == 1
        if is_bare and isinstance(text := function.get("arguments"), str):
            return self._calls[-1].extend(text)
        self._streamed = True
        fragment = _Fragment(fields)
        deltas: list[Delta] = []
        partial = self._call_for(fragment, index)
        if partial is None or partial.is_followed_by(fragment):
            name = partial.name if partial and not (fragment.id or fragment.name) else ""
            deltas += self.show_last()
            partial = self._open(index, name)
        partial.add(fragment)
        self._by_index[index] = self._by_index[None] = partial
        if fragment.id:
            self._by_id[index, fragment.id] = self._by_id[None, fragment.id] = partial
        is_current = index is not None and partial is self._calls[-1] and not partial.name_repeated
        self._current_index = index if is_current else _NO_INDEX
        deltas += self._announce()
        # More of the name may come until the arguments begin.
        return deltas + partial.show() if partial.has_text else deltas

    def show_last(self) -> list[Delta]:
        """Report the last call, which has not been reported yet if it has no argument text."""
        return self._calls[-1].show() if self._calls else []

    def finish(self, *, cut_off: bool, has_finished: bool) -> list[tuple[ToolCall, JsonObject]]:
        """Each call, and its form in a message.

        A token limit cuts off the last call, and any other whose JSON is open. Unless the server
        `has_finished`, a last call with no arguments may be only the start of one.
        """
        partials = self._joined() if self._streamed else self._calls
        finished = []
        for partial in partials:
            is_last, text = partial is partials[-1], partial.text()
            is_cut = cut_off and (is_last or not partial.is_closed())
            call = parse_call(partial.id, partial.name, text, cut_off=is_cut)
            if not (call.fault or partial.has_text) and (
                partial.may_lack_arguments or (is_last and not has_finished)
            ):
                call = replace(call, fault="malformed", raw=clean_text(text))
            finished.append((call, partial.native(text)))
        if self._streamed and len(finished) > 1:
            dropped = repeated([call for call, _ in finished], [each.key for each in partials])
            finished = [pair for position, pair in enumerate(finished) if position not in dropped]
        check_announced([call for call, _ in finished], self._announced)
        return finished

    def _call_for(self, fragment: "_Fragment", index: int | None) -> "_PartialCall | None":
        if partial := self._by_id.get((index, fragment.id)) or self._by_index.get(index):
            return partial
        # Some servers count fragments, not calls, in the index.
        partial = self._by_id.get((None, fragment.id))
        if partial is None or partial is not self._calls[-1] or partial.is_closed():
            return None
        return partial if fragment.name in ("", partial.name) else None

    def _open(self, index: int | None, name: str = "") -> "_PartialCall":
        self._calls.append(partial := _PartialCall(len(self._calls), index, name))
        self._current_index = _NO_INDEX
        return partial

    def _joined(self) -> list["_PartialCall"]:
        """The calls, after merging each that turns out to be the rest of the one before it."""
        joined = self._calls[:1]
        for partial in self._calls[1:]:
            before = joined[-1]
            if partial.continues(before):
                before.merge(partial)
            else:
                # Arguments that come next with no name, or with the same one, may be its own.
                before.may_lack_arguments = not partial.name or (
                    partial.name == before.name and not is_placeholder(partial.text())
                )
                joined.append(partial)
        return joined

    def _announce(self) -> list[ToolCall]:
        start = len(self._announced)
        while self._announcing and (position := len(self._announced)) < len(self._calls) - 1:
            partial, following = self._calls[position : position + 2]
            if not (partial.name and following.name and partial.is_closed()):
                break
            if partial.may_be_placeholder and (
                following.may_be_placeholder or not following.has_text
            ):
                break
            call = parse_call(partial.id, partial.name, partial.text())
            may_repeat = partial.key in self._announced_keys or partial.key == following.key
            may_be_start = not call.arguments and following.has_index_and_name_of(partial)
            if call.fault or may_repeat or may_be_start:
                self._announcing = False
            else:
                self._announced.append(call)
                self._announced_keys.add(partial.key)
        return self._announced[start:]


class _Fragment:
    __slots__ = ("fields", "id", "name", "text")

    def __init__(self, fields: JsonObject) -> None:
        function = fields.get("function") or {}
        self.fields = fields
        self.id = str(fields.get("id") or "")
        self.name: str = (function.get("name") or "").strip()
        self.text = argument_text(function.get("arguments"))


class _PartialCall:
    """The fragments of one call so far."""

    def __init__(self, position: int, index: int | None, name: str) -> None:
        self.index = index
        self.id = ""
        self.name = name
        self.name_repeated = False
        self.has_text = False
        self.may_lack_arguments = False  # its arguments may have gone to the next call
        self._position = position
        self._ids_vary = False
        self._others: JsonObject = {}
        self._texts: list[str] = []
        self._braces = _Braces()
        self._first: CallFragment | None = None
        self._shown = 0

    @property
    def key(self) -> Hashable:
        """What a copy of this call would share with it."""
        return self.id or self.index, self.name

    @property
    def may_be_placeholder(self) -> bool:
        """Whether it has only the `{}` that some servers send along with the name."""
        return len(self._texts) == 1 and is_placeholder(self._texts[0])

    def add(self, fragment: _Fragment) -> None:
        self._ids_vary |= self._has_other_id(fragment)
        self.id = self.id or fragment.id
        self.name_repeated = bool(self.name) and fragment.name == self.name and not fragment.text
        is_whole_name = fragment.name.startswith(self.name)
        self.name = fragment.name if is_whole_name else self.name + fragment.name
        self._texts.append(fragment.text)
        self.has_text |= bool(fragment.text)
        for field, value in fragment.fields.items():
            if value is not None and field not in ("index", "id", "function"):
                self._others[field] = value

    def extend(self, text: str) -> list[Delta]:
        """Add and report more argument text."""
        self._texts.append(text)
        if not text:
            return []
        self.has_text = True
        if (first := self._first) is None:
            return self.show()
        self._shown = len(self._texts)
        return [CallFragment(first.position, first.id, first.name, clean_text(text))]

    def merge(self, other: "_PartialCall") -> None:
        self._texts += other._texts
        self.has_text |= other.has_text

    def show(self) -> list[Delta]:
        """The argument text that has not been reported yet, once the name is known."""
        if not self.name:
            return []
        text, self._shown = "".join(self._texts[self._shown :]), len(self._texts)
        if (first := self._first) is None:
            self._first = call_fragment(self._position, self.id, self.name, text)
            return [self._first]
        return [call_fragment(first.position, first.id, first.name, text)] if text else []

    def is_followed_by(self, fragment: _Fragment) -> bool:
        """Whether a fragment with this call's index or id in fact begins a new call."""
        has_other_id = self._has_other_id(fragment) and not self._ids_vary
        if fragment.name and self.name and fragment.name != self.name:
            return has_other_id or not self._may_have_more_name(fragment)
        if has_other_id:
            return self.is_closed() or (self.index is None and bool(fragment.name))
        # With no ids at all, a name and a new object are the only sign of a new call.
        is_named = bool(fragment.name) or self.name_repeated
        is_new_object = fragment.text.lstrip().startswith("{")
        return not self.id and is_named and is_new_object and self.is_closed()

    def continues(self, before: "_PartialCall") -> bool:
        """Whether this is more of the call before it, though it came with a new id or index."""
        if not self.name:
            return self.index == before.index or self.id in ("", before.id) or not self.has_text
        if not self.has_index_and_name_of(before):
            return False
        return is_placeholder(self.text()) != is_placeholder(before.text())

    def has_index_and_name_of(self, before: "_PartialCall") -> bool:
        return self.index is not None and (self.index, self.name) == (before.index, before.name)

    def is_closed(self) -> bool:
        return self._braces.closed(self._texts)

    def text(self) -> str:
        return streamed_arguments(self._texts)

    def native(self, text: str) -> JsonObject:
        return {"id": self.id, **self._others, "function": {"name": self.name, "arguments": text}}

    def _may_have_more_name(self, fragment: _Fragment) -> bool:
        """Whether another name could be the rest of this one, as `_all` after `pay` and `{}`."""
        if not self.has_text or (self.id and not fragment.id):
            return True  # a server that gave this call an id would give the next one too
        return bool(self.id) and self.may_be_placeholder and is_placeholder(fragment.text)

    def _has_other_id(self, fragment: _Fragment) -> bool:
        return bool(fragment.id and self.id and fragment.id != self.id)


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
