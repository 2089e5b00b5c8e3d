"""Estimates each tool's size in tokens, and reports how each provider would be sent its schema."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from callsheet.providers.dialects import DIALECTS, adapt
from callsheet.tools.definition import Definition
from callsheet.tools.names import wire_names
from callsheet.tools.tool import Tool
from callsheet.workbench.lint.findings import Finding

PROVIDERS = ("anthropic", "openai", "gemini")
_ASCII_PER_TOKEN = 4
# How a dialect's note begins when part of the schema could not be sent.
_LOSSES = ("set aside:", "only the schema's outline")


@dataclass(frozen=True, slots=True)
class DialectResult:
    """Whether a provider gets the schema in strict mode, and what was changed to suit it."""

    strict: bool
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Profile:
    """One tool's wire name, estimated size and result for each provider."""

    name: str
    sent_as: str
    estimated_tokens: int
    dialects: dict[str, DialectResult]

    def losses(self) -> Iterator[Finding]:
        """Yield a finding if some provider cannot be sent the whole schema."""
        notes = (note for result in self.dialects.values() for note in result.notes)
        if loss := next((note for note in notes if note.startswith(_LOSSES)), None):
            problem = f"Not every provider gets its schema: {loss}."
            yield Finding("unsendable-schema", self.name, problem, "Simplify the schema.")


def profiles(tools: Sequence[Tool]) -> list[Profile]:
    """Profile the tools together, since one request's tools share the limits of strict mode."""
    by_name = {tool.full_name: tool for tool in tools}
    names = wire_names(by_name)
    sent = {n: Definition(names[n], t.description, t.parameters) for n, t in by_name.items()}
    results = {provider: _dialect_results([*sent.values()], provider) for provider in PROVIDERS}
    return [
        Profile(
            name, each.name, _estimate_tokens(each), {p: results[p][each.name] for p in PROVIDERS}
        )
        for name, each in sent.items()
    ]


def _dialect_results(definitions: list[Definition], provider: str) -> dict[str, DialectResult]:
    adapted = adapt(definitions, DIALECTS[provider])
    strict = {each.name for each in adapted.definitions if each.strict}
    return {
        each.name: DialectResult(each.name in strict, adapted.notes.get(each.name, ()))
        for each in definitions
    }


def _estimate_tokens(definition: Definition) -> int:
    """Estimate roughly, since providers differ in tokenizer and in how they present a tool."""
    fields = {key: getattr(definition, key) for key in ("name", "description", "parameters")}
    text = json.dumps(fields, ensure_ascii=False)
    ascii_chars = len(text.encode("ascii", "ignore"))
    return math.ceil(ascii_chars / _ASCII_PER_TOKEN) + len(text) - ascii_chars
