"""Where the values in a call's arguments came from.

A value is **known** if the user wrote it, or if a result that the call's author had received
vouched for it under the same kind. Both are read off the transcript, once per message, and only in
a run that asks. A script or a sub-agent also knows what its caller knew when it was called.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

from callsheet.journal.calls import CallState, stored_content
from callsheet.journal.records import Finished
from callsheet.journal.state import RunState, origins_of
from callsheet.messages import Message, Prompt, Results
from callsheet.policy.words import Texts
from callsheet.tools.arguments import Arguments
from callsheet.tools.origin import Value, leaves
from callsheet.tools.tool import Tool
from callsheet.tools.wording import shorten

# A reviewer has to be able to read an explanation, and the model chooses what there is to explain.
_EXPLAINED_PATHS = 30
_EXPLAINED_VALUES = 10  # of one path
_PATH_CHARS = 60
_SHORTEST_REFORMATTED = 5  # fewer letters and digits turn up in any result by chance
_SEARCHED_FOR_REFORMATTED = 200  # of the latest texts, as this search has no index
# An id, a number or an address inside a longer value. Plain words are in any result by chance.
_PART = re.compile(r"(?<![\w.@-])(?=[\w.@-]{0,40}[\d@])\w[\w.@-]{3,}\w")
_EXPLAINED_PARTS = 10  # of one value

_USER = "the user"
NOWHERE = "nowhere"


@dataclass(frozen=True, slots=True)
class Provenance:
    """What is known of the origin of a call's arguments.

    Attributes:
        unknown: The paths whose values the tool's `origin` lists, and which are not known. It is
            `None` if the tool declares no `origin`.
        sources: By path, where the value came from, as `sources_of` words it.
    """

    unknown: tuple[str, ...] | None
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def is_known(self) -> bool:
        return self.unknown == ()


def provenance(state: RunState, call: CallState, tool: Tool, arguments: Arguments) -> Provenance:
    """Check a call's listed values. Unless all are known, say where each argument was seen."""
    if tool.invoker.allows and tool.invoker.allows(arguments.values):
        return Provenance(())
    unknown = None
    if tool.invoker.origin:
        unknown = _unknown_values(state, call, tool, arguments)
        if not unknown:
            return Provenance(())
    sources = sources_of(state, call, (*(unknown or ()), *leaves(arguments.given)))
    paths = None if unknown is None else tuple(dict.fromkeys(map(_path_of, unknown)))
    return Provenance(paths, sources)


def sources_of(state: RunState, call: CallState, values: Iterable[Value]) -> dict[str, str]:
    """By path, where a call's values came from: words like "from the user", or else `NOWHERE`."""
    received = _received(state, call)
    sources: dict[str, list[list[str]]] = {}  # of each value that is at the path
    for path, text in dict.fromkeys((_path_of(value), value.text) for value in values):
        has_room = path in sources or len(sources) < _EXPLAINED_PATHS
        if has_room and len(found := sources.setdefault(path, [])) < _EXPLAINED_VALUES:
            found.append(_sources(received, text))
    return {path: _in_words(chain.from_iterable(found)) for path, found in sources.items()}


def vouched_by(
    end: Finished, state: RunState, call: CallState, tool: Tool, arguments: Arguments
) -> tuple[tuple[str, str], ...]:
    """What a result vouches for. Nothing, unless its own call's listed values were known.

    Otherwise an injected "look up account X" would make X's address known.
    """
    rules = tool.invoker.origin
    if not (rules and tool.options.vouches) or _unknown_values(state, call, tool, arguments):
        return ()
    # The paths are into what the tool returned, whatever `concise` makes of that.
    content = stored_content(end)
    forms: list[Any] = [content]
    if isinstance(content, str):
        with suppress(ValueError, RecursionError):  # many tools return their JSON as text
            forms.append(json.loads(content))
    return tuple(dict.fromkeys(pair for form in forms for pair in rules.vouched(form)))


def passed_on(scope: RunState, text: str) -> tuple[tuple[str, str], ...]:
    """What was vouched for inside a script or a sub-agent, and is in its result."""
    vouched = [pair for message in scope.transcript for pair in origins_of(message).vouched]
    result = Texts()
    result.add(text if vouched else "")
    return tuple(dict.fromkeys(pair for pair in vouched if result.find(pair[1]) is not None))


def _unknown_values(
    state: RunState, call: CallState, tool: Tool, arguments: Arguments
) -> list[Value]:
    assert tool.invoker.origin is not None
    own = dict(arguments.identity)
    if tool.options.concise:
        own.pop("detail", None)
    received = _received(state, call)
    return [
        value
        for value in tool.invoker.origin.listed(own)
        if not any(index.knows(value, before=turn) for index, turn in received)
    ]


def _received(state: RunState, call: CallState) -> list[tuple["_Index", int]]:
    """The conversations that a call's author knew, and how many messages of each."""
    return [
        (index, each.turn)
        for each in (call, *state.ancestors(call))
        for index in _indexes_of(state if each.parent is None else state.scopes[each.parent])
    ]


def _in_words(sources: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(sources))
    if distinct == [NOWHERE]:
        return NOWHERE
    if len(distinct) == 1:
        return f"from {distinct[0]}"
    named = ("an unknown source" if each == NOWHERE else each for each in distinct)
    return " and ".join(f"partly from {each}" for each in named)


def _sources(received: list[tuple["_Index", int]], text: str) -> list[str]:
    """A URL or a message that nobody gave whole may still carry something out of a result."""
    if source := _source_of_whole(received, text):
        return [source]
    parts = (part[0] for part in islice(_PART.finditer(text), _EXPLAINED_PARTS))
    sources = (_source_of_whole(received, part) for part in parts if part != text)
    carried = next((each for each in sources if each not in (None, _USER)), None)
    return [carried, NOWHERE] if carried else [NOWHERE]


def _source_of_whole(received: list[tuple["_Index", int]], text: str) -> str | None:
    if any(index.knows(Value("", text), before=turn) for index, turn in received):
        return _USER
    # The caller's first, as a sub-agent's results may only echo what it was given.
    sources = (index.source(text, before=turn) for index, turn in reversed(received))
    return next(filter(None, sources), None)


def _path_of(value: Value) -> str:
    return shorten(value.path, _PATH_CHARS)


def _contents(message: Message) -> Iterator[tuple[str, str]]:
    """The texts in a message that the user did not write, each after a name for its source."""
    if isinstance(message, Results):
        for result in message.results:
            texts = [result.text, *(document.text or "" for document in result.documents)]
            yield f"the result of {result.name} ({result.call_id})", "\n".join(texts)
    elif isinstance(message, Prompt):
        for document in message.documents:
            yield "a document", document.text or ""
        origins = origins_of(message)
        # A summary, or the news of calls that ended late.
        if message.text not in origins.user_text and message.taint.untrusted:
            yield "an earlier result", message.text
        yield "an earlier result", "\n".join(value for _, value in origins.vouched)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


class _Index:
    """What one conversation has made known, and from which message on."""

    def __init__(self, transcript: Sequence[Message], start: int, end: int | None) -> None:
        self._transcript, self._end = transcript, end
        self._user = Texts()
        self._vouched: dict[tuple[str, str], int] = {}
        self._read = start
        # These are only for explanations, so they are filled once a call is held.
        self._results = Texts()
        self._letters: list[tuple[int, str, str]] = []
        self._explained = start

    def knows(self, value: Value, *, before: int) -> bool:
        """Whether the user wrote the value, or a result vouched for it, ahead of a position."""
        for position, message in self._messages_from(self._read):
            origins = origins_of(message)
            for text in origins.user_text:
                self._user.add(text, position, _USER)
            for pair in origins.vouched:
                self._vouched.setdefault(pair, position)
            self._read = position + 1
        is_vouched = self._vouched.get((value.kind or "", value.text), before) < before
        return is_vouched or self._user.find(value.text, before) is not None

    def source(self, text: str, *, before: int) -> str | None:
        """Where else a text was first seen. This only explains, so it may have been reformatted."""
        for position, message in self._messages_from(self._explained):
            for source, content in _contents(message):
                self._results.add(content, position, source)
                self._letters.append((position, source, _letters(content)))
            self._explained = position + 1
        found, wanted = self._results.find(text, before), _letters(text)
        if found or len(wanted) < _SHORTEST_REFORMATTED:
            return found
        recent = self._letters[-_SEARCHED_FOR_REFORMATTED:]
        seen = (source for at, source, letters in recent if at < before and wanted in letters)
        return next(seen, None)

    def _messages_from(self, start: int) -> Iterator[tuple[int, Message]]:
        return enumerate(self._transcript[start : self._end], start)


_indexes = WeakKeyDictionary[RunState, list[_Index]]()


def _indexes_of(state: RunState) -> list[_Index]:
    """The archived part has an index of its own, so it is read only if the rest does not tell."""
    if state not in _indexes:
        transcript, offset = state.transcript, state.transcript.offset
        _indexes[state] = [_Index(transcript, offset, None), _Index(transcript, 0, offset)]
    return _indexes[state]
