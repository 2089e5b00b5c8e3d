"""Where the values in a call's arguments came from.

A value is **known** if the user wrote it, or if a result that the call's author had received
vouched for it under the same kind. Both are read off the transcript, once per message, and only in
a run that asks. A script or a sub-agent also knows what its caller knew when it was called.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished
from callsheet.journal.state import RunState, origins_of
from callsheet.messages import Message, Prompt, Results
from callsheet.tools.arguments import Arguments
from callsheet.tools.origin import Value, leaves
from callsheet.tools.tool import Tool

_EXPLAINED_VALUES = 12

# Words end at spaces, brackets and quotes, at commas that are not inside a number, and around each
# character of the scripts that have no spaces. An address or an id stays one word.
_BETWEEN_WORDS = re.compile(
    r"""[\s()\[\]{}<>"“”«»`;—–，。、：；！？（）]+|(?<!\d),|,(?!\d)|(?=[぀-ヿ一-鿿])|(?<=[぀-ヿ一-鿿])"""  # noqa: RUF001
)
# Only this is ignored at the ends of a value: "../", "-" or "*" would change what it means.
_SENTENCE_PUNCTUATION = ".,:!?'‘’#…"  # noqa: RUF001
_ANY_PUNCTUATION = re.compile(r"\A\W+|\W+\Z")


@dataclass(frozen=True, slots=True)
class Provenance:
    """What is known of the origin of a call's arguments.

    Attributes:
        unknown: The paths whose values the tool's `origin` lists, and which are not known. It is
            `None` if the tool declares no `origin`.
        sources: By path, where the value was seen, in words.
    """

    unknown: tuple[str, ...] | None
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def is_known(self) -> bool:
        return self.unknown == ()


def provenance(state: RunState, call: CallState, tool: Tool, arguments: Arguments) -> Provenance:
    """Check a call's listed values. Unless all are known, say where each argument was seen."""
    unknown = None
    if tool.invoker.origin:
        unknown = _unknown_values(state, call, tool, arguments)
        if not unknown:
            return Provenance(())
    sources = sources_of(state, call, (*(unknown or ()), *leaves(arguments.identity)))
    paths = None if unknown is None else tuple(dict.fromkeys(value.path for value in unknown))
    return Provenance(paths, sources)


def sources_of(state: RunState, call: CallState, values: Iterable[Value]) -> dict[str, str]:
    """By path, where the first few of a call's values were seen, in words."""
    sources: dict[str, str] = {}
    for value in islice(values, _EXPLAINED_VALUES):
        source = _source(state, call, value.text)
        if value.path not in sources or sources[value.path] == "the user":
            sources[value.path] = source
    return sources


def vouched_by(
    end: Finished, state: RunState, call: CallState, tool: Tool, arguments: Arguments
) -> tuple[tuple[str, str], ...]:
    """What a result vouches for. Or else "look up account X" would make X's address trusted."""
    rules = tool.invoker.origin
    if not (rules and tool.options.vouches) or _unknown_values(state, call, tool, arguments):
        return ()
    forms: list[Any] = [] if end.is_json else [end.text]
    with suppress(ValueError, RecursionError):  # many tools return their JSON as text
        forms.append(json.loads(end.text))
    return tuple(dict.fromkeys(pair for form in forms for pair in rules.vouched(form)))


def passed_on(scope: RunState, text: str) -> tuple[tuple[str, str], ...]:
    """What was vouched for inside a script or a sub-agent, and is in its result."""
    vouched = [pair for message in scope.transcript for pair in origins_of(message).vouched]
    words = _Words([text] if vouched else [])
    return tuple(dict.fromkeys(pair for pair in vouched if words.has(pair[1])))


def _unknown_values(
    state: RunState, call: CallState, tool: Tool, arguments: Arguments
) -> list[Value]:
    assert tool.invoker.origin is not None
    known = [(_index_of(scope), turn) for scope, turn in _received(state, call)]
    return [
        value
        for value in tool.invoker.origin.listed(arguments.identity)
        if not any(index.knows(value, before=turn) for index, turn in known)
    ]


def _received(state: RunState, call: CallState) -> Iterator[tuple[RunState, int]]:
    """The conversations that a call's author knew, and how many messages of each."""
    for each in (call, *state.ancestors(call)):
        yield state if each.parent is None else state.scopes[each.parent], each.turn


def _source(state: RunState, call: CallState, text: str) -> str:
    """This only explains, so it also finds a value that was reformatted."""
    received = list(_received(state, call))
    if any(_index_of(scope).knows(Value("", text), before=turn) for scope, turn in received):
        return "the user"
    wanted = _letters(text)
    for scope, turn in received if wanted else ():
        for message in scope.transcript[:turn]:
            for source, content in _contents(message):
                if wanted in _letters(content):
                    return source
    return "nowhere"


def _contents(message: Message) -> Iterator[tuple[str, str]]:
    if isinstance(message, Results):
        for result in message.results:
            yield f"the result of {result.name} ({result.call_id})", result.text
    elif isinstance(message, Prompt) and message.taint.untrusted:
        yield f"content from {message.taint.untrusted}", message.text


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


class _Words:
    """Texts in which a value can be looked for as whole words, in any case."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._first: dict[str, int] = {}  # for each word, the position of the first text with it
        self._texts: list[tuple[int, str]] = []
        for text in texts:
            self.add(text, 0)

    def add(self, text: str, position: int) -> None:
        words = _words(text)
        for word in words:
            self._first.setdefault(word, position)
            self._first.setdefault(_ANY_PUNCTUATION.sub("", word).removesuffix("'s"), position)
        self._texts.append((position, f" {' '.join(words)} "))

    def has(self, text: str, before: int = 1) -> bool:
        words = _words(text)
        if not (words and all(self._first.get(word, before) < before for word in words)):
            return False
        phrase = f" {' '.join(words)} "
        return len(words) == 1 or any(at < before and phrase in each for at, each in self._texts)


def _words(text: str) -> list[str]:
    words = (word.strip(_SENTENCE_PUNCTUATION) for word in _BETWEEN_WORDS.split(text.casefold()))
    return [word for word in words if word]


class _Index:
    """What one conversation has made known, and from which message on."""

    def __init__(self) -> None:
        self._user = _Words()
        self._vouched: dict[tuple[str, str], int] = {}
        self._seen = 0

    def catch_up(self, transcript: list[Message]) -> None:
        for position in range(self._seen, len(transcript)):
            origins = origins_of(transcript[position])
            for text in origins.user_text:
                self._user.add(text, position)
            for pair in origins.vouched:
                self._vouched.setdefault(pair, position)
        self._seen = len(transcript)

    def knows(self, value: Value, *, before: int) -> bool:
        is_vouched = self._vouched.get((value.kind or "", value.text), before) < before
        return is_vouched or self._user.has(value.text, before)


_indexes = WeakKeyDictionary[RunState, _Index]()


def _index_of(state: RunState) -> _Index:
    index = _indexes.get(state) or _indexes.setdefault(state, _Index())
    index.catch_up(state.transcript)
    return index
