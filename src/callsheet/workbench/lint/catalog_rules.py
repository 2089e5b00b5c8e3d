"""Lint rules that check a set of tools as a whole."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from callsheet.tools.tool import Tool
from callsheet.workbench.lint.findings import Finding
from callsheet.workbench.lint.tool_rules import own_description
from callsheet.workbench.lint.words import READS, WRITES, key_terms, name_words, words

_MAX_TOOLS = 30
_FEW_TOOLS = 5
_BARE_VERBS = READS | WRITES | {"query", "run", "execute", "status"}
_MIN_SIMILARITY = 0.75
_MIN_SIMILARITY_SAME_NAME = 0.3
_BUCKET_SIZE = 25
_VERSION_WORD = re.compile(r"v?\d+|new|old")


def check_catalog(tools: Sequence[Tool]) -> Iterator[Finding]:
    """Yield findings on duplicate names, overlaps, namespaces and the number of tools."""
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
    if (count := sum(not tool.options.defer for tool in tools)) > _MAX_TOOLS:
        problem = f"{count} tools are too many to offer at once; the limit is {_MAX_TOOLS}."
        fix = "Merge or drop some, or leave the rarer ones to tool search with defer=True."
        yield Finding("too-many-tools", None, problem, fix)


@dataclass(frozen=True, slots=True)
class _ToolTerms:
    """The key terms of a tool's name and description, for finding tools that overlap."""

    tool: Tool
    name: tuple[str, ...]
    text: frozenset[str]

    @classmethod
    def of(cls, tool: Tool) -> "_ToolTerms":
        name = [word for word in name_words(tool.name) if not _VERSION_WORD.fullmatch(word)]
        in_order = tuple(term for word in name for term in key_terms([word]))
        return cls(tool, in_order, key_terms(words(own_description(tool))))

    def overlaps(self, other: "_ToolTerms") -> bool:
        mine, theirs = self.tool.name, other.tool.name
        if mine.removesuffix("s") == theirs.removesuffix("s"):
            return False  # singular and plural, or a duplicate, which another rule reports
        similarity = len(self.text & other.text) / len(self.text | other.text)
        if self.name == other.name:
            is_similar = similarity >= _MIN_SIMILARITY_SAME_NAME
        else:  # if each has a term of its own, like "push left" and "push right", they differ
            is_similar = similarity >= _MIN_SIMILARITY and (
                self.text <= other.text or other.text <= self.text
            )
        return is_similar and not (self._is_distinct_from(other) or other._is_distinct_from(self))

    def _is_distinct_from(self, other: "_ToolTerms") -> bool:
        """Whether the description explains the difference in name, or mentions the other tool."""
        own_name, own_text = set(self.name) - set(other.name), self.text - other.text
        if any(word.startswith(start) for word in own_text for start in own_name):
            return True
        return len(other.name) > 1 and other.tool.name in self.tool.description


def _overlaps(tools: Sequence[Tool]) -> Iterator[Finding]:
    """Flag tools that a model could confuse with an earlier one.

    Comparing every pair would take quadratic time. Instead, tools are indexed by name and by their
    rarest terms, and each is compared only with the latest few in the same buckets.
    """
    all_terms = [_ToolTerms.of(tool) for tool in tools]
    frequency = Counter(word for terms in all_terms for word in terms.text)
    index: defaultdict[object, deque[_ToolTerms]] = defaultdict(lambda: deque(maxlen=_BUCKET_SIZE))
    for terms in (terms for terms in all_terms if terms.text):
        # Prefix filtering: two similar texts must share one of their `enough` rarest terms.
        enough = int(len(terms.text) * (1 - _MIN_SIMILARITY)) + 1
        rarest = sorted(terms.text, key=lambda word: (frequency[word], word))[:enough]
        buckets = [index[terms.tool.namespace, key] for key in (terms.name, *rarest)]
        neighbours = {id(other): other for bucket in buckets for other in bucket}.values()
        if similar := next(filter(terms.overlaps, neighbours), None):
            yield Finding(
                "overlapping-tools",
                terms.tool.full_name,
                f"It reads much like {similar.tool.full_name}.",
                "Merge the two, or say in each when to use it and when the other.",
            )
        for bucket in buckets:
            bucket.append(terms)
