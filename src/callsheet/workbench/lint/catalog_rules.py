"""Rules about tools beside each other."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from callsheet.tools.tool import Tool
from callsheet.workbench.lint.findings import Finding
from callsheet.workbench.lint.tool_rules import prose
from callsheet.workbench.lint.words import READS, WRITES, meaning, name_words, words

_MOST_TOOLS = 30
_FEW_TOOLS = 5
_BARE_VERBS = READS | WRITES | {"query", "run", "execute", "status"}
_ALIKE = 0.75
_ALIKE_UNDER_ONE_NAME = 0.3
_NEIGHBOURS = 25
_EDITION = re.compile(r"v?\d+|new|old")


def check_catalog(tools: Sequence[Tool]) -> Iterator[Finding]:
    for rule in (_duplicates, _overlaps, _namespaces, _size):
        yield from rule(tools)


def _duplicates(tools: Sequence[Tool]) -> Iterator[Finding]:
    for name, count in Counter(tool.full_name for tool in tools).items():
        if count > 1:
            fix = "Rename all but one, or give each a namespace."
            yield Finding("duplicate-name", name, f"{count} tools have this name.", fix)


def _namespaces(tools: Sequence[Tool]) -> Iterator[Finding]:
    if len(tools) <= _FEW_TOOLS and not any(tool.namespace for tool in tools):
        return
    for tool in tools:
        if not tool.namespace and tool.name.lower() in _BARE_VERBS:
            problem = f"Among {len(tools)} tools, a bare verb does not say what it acts on."
            fix = "Give it a namespace, or add a noun to the name."
            yield Finding("missing-namespace", tool.full_name, problem, fix)


def _size(tools: Sequence[Tool]) -> Iterator[Finding]:
    if (count := sum(not tool.options.defer for tool in tools)) > _MOST_TOOLS:
        problem = f"{count} tools are too many to offer at once; the limit is {_MOST_TOOLS}."
        fix = "Merge or drop some, or leave the rarer ones to tool search with defer=True."
        yield Finding("too-many-tools", None, problem, fix)


@dataclass(frozen=True, slots=True)
class _Gist:
    tool: Tool
    name: tuple[str, ...]
    text: frozenset[str]

    @classmethod
    def of(cls, tool: Tool) -> "_Gist":
        name = [word for word in name_words(tool.name) if not _EDITION.fullmatch(word)]
        in_order = tuple(meant for word in name for meant in meaning([word]))
        return cls(tool, in_order, meaning(words(prose(tool))))

    def overlaps(self, other: "_Gist") -> bool:
        mine, theirs = self.tool.name, other.tool.name
        if mine.removesuffix("s") == theirs.removesuffix("s"):
            return False  # one and many, or else a duplicate, which has a rule of its own
        likeness = len(self.text & other.text) / len(self.text | other.text)
        if self.name == other.name:
            is_alike = likeness >= _ALIKE_UNDER_ONE_NAME
        else:  # siblings, like "push left" and "push right", each say something of their own
            is_alike = likeness >= _ALIKE and (self.text <= other.text or other.text <= self.text)
        return is_alike and not (self._stands_out_from(other) or other._stands_out_from(self))

    def _stands_out_from(self, other: "_Gist") -> bool:
        """It points to the other, or its name and description agree on what the other lacks."""
        own_name, own_text = set(self.name) - set(other.name), self.text - other.text
        if any(word.startswith(start) for word in own_text for start in own_name):
            return True
        return len(other.name) > 1 and other.tool.name in self.tool.description


def _overlaps(tools: Sequence[Tool]) -> Iterator[Finding]:
    """A tool meets only its nearest neighbours under each of its rarest words: linear time."""
    gists = [_Gist.of(tool) for tool in tools]
    frequency = Counter(word for gist in gists for word in gist.text)
    index: defaultdict[object, deque[_Gist]] = defaultdict(lambda: deque(maxlen=_NEIGHBOURS))
    for gist in (gist for gist in gists if gist.text):
        # Two texts that are alike must share a word within this many of their rarest.
        enough = int(len(gist.text) * (1 - _ALIKE)) + 1
        rarest = sorted(gist.text, key=lambda word: (frequency[word], word))[:enough]
        shelves = [index[gist.tool.namespace, key] for key in (gist.name, *rarest)]
        neighbours = {id(other): other for shelf in shelves for other in shelf}.values()
        if twin := next(filter(gist.overlaps, neighbours), None):
            yield Finding(
                "overlapping-tools",
                gist.tool.full_name,
                f"It reads much like {twin.tool.full_name}.",
                "Merge the two, or say in each when to use it and when the other.",
            )
        for shelf in shelves:
            shelf.append(gist)
