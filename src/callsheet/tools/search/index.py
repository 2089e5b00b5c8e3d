"""The search index, which ranks tools for a query by keywords and, optionally, embeddings."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from callsheet.errors import UsageError
from callsheet.tools.names import wire_names
from callsheet.tools.search.lexical import KeywordIndex
from callsheet.tools.search.words import schema_text, spelled_out
from callsheet.tools.tool import Tool

if TYPE_CHECKING:
    from callsheet.tools.search.vectors import Vectors

_QUERY_CHARS = 4000
_KEYWORD_MATCHES = 50  # this many top keyword matches add their score to the cosine similarity
_KEYWORD_WEIGHT = 0.02  # BM25 is not rescaled by query, so a weak best match stays weak


class Index:
    """Finds the tools that best match a query. It is safe to share between threads.

    Args:
        tools: The tools to search.
        embeddings: Rank by meaning as well as by keywords. Needs the `search` extra.
    """

    def __init__(self, tools: Sequence[Tool], *, embeddings: bool = False) -> None:
        self._tools = tuple(tools)
        self._keywords = KeywordIndex(self._tools)
        self._vectors = _embed(self._tools) if embeddings else None
        self._by_name: dict[str, list[int]] = defaultdict(list)
        sent_as = wire_names(tool.full_name for tool in self._tools)
        for position, tool in enumerate(self._tools):
            for name in (tool.full_name, sent_as[tool.full_name], tool.name):
                self._by_name[name.casefold()].append(position)

    def search(self, query: str, limit: int = 5) -> list[Tool]:
        """The best matches, best first. A query that is a tool's name puts that tool first."""
        if not isinstance(query, str):
            raise UsageError(f"query must be a str, not a {type(query).__name__}.")
        if not (isinstance(limit, int) and limit >= 0):
            raise UsageError(f"limit must be a whole number, 0 or more, not {limit!r}.")
        query, limit = _shortened(query.strip()), min(limit, len(self._tools))
        if not query:
            return []
        positions = dict.fromkeys((*self._named(query), *self._ranked(query, limit)))
        return [self._tools[position] for position in positions][:limit]

    def _named(self, name: str) -> list[int]:
        positions = self._by_name.get(name.casefold(), [])
        return sorted(positions, key=lambda position: self._tools[position].full_name != name)

    def _ranked(self, query: str, limit: int) -> list[int]:
        if self._vectors is None:
            return list(self._keywords.scores(query, limit))
        scores = self._vectors.similarities(query)
        for position, score in self._keywords.scores(query, max(limit, _KEYWORD_MATCHES)).items():
            scores[position] += _KEYWORD_WEIGHT * score
        return heapq.nlargest(limit, range(len(scores)), key=scores.__getitem__)


def _shortened(query: str) -> str:
    """Keep the start and end of a long prompt, since the request is usually at one of them."""
    half = _QUERY_CHARS // 2
    return query if len(query) <= _QUERY_CHARS else f"{query[:half]} {query[-half:]}"


def _embed(tools: Sequence[Tool]) -> "Vectors":
    try:
        from callsheet.tools.search.vectors import Vectors
    except ImportError as error:
        raise UsageError(
            f"embeddings=True needs the search extra ({error}). "
            'In a clone of callsheet, run: pip install ".[search]"'
        ) from error
    return Vectors([_summary(tool) for tool in tools])


def _summary(tool: Tool) -> str:
    name, parameters = spelled_out(tool.full_name), schema_text(tool.invoker.signature.outline)
    return f"{name}: {tool.description} {parameters}".strip()
