"""What a definition costs, and what becomes of it on the way to each provider."""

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
_LOSSES = ("set aside:", "only the schema's outline")


@dataclass(frozen=True, slots=True)
class Treatment:
    strict: bool
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    sent_as: str
    estimated_tokens: int
    dialects: dict[str, Treatment]

    def losses(self) -> Iterator[Finding]:
        notes = (note for treatment in self.dialects.values() for note in treatment.notes)
        if loss := next((note for note in notes if note.startswith(_LOSSES)), None):
            problem = f"Not every provider gets its schema: {loss}."
            yield Finding("unsendable-schema", self.name, problem, "Simplify the schema.")


def profiles(tools: Sequence[Tool]) -> list[Profile]:
    """As if all were sent in one request, since they share a provider's budget for strict mode."""
    by_name = {tool.full_name: tool for tool in tools}
    names = wire_names(by_name)
    sent = {n: Definition(names[n], t.description, t.parameters) for n, t in by_name.items()}
    treated = {provider: _treatments([*sent.values()], provider) for provider in PROVIDERS}
    return [
        Profile(name, each.name, _tokens(each), {p: treated[p][each.name] for p in PROVIDERS})
        for name, each in sent.items()
    ]


def _treatments(definitions: list[Definition], provider: str) -> dict[str, Treatment]:
    adapted = adapt(definitions, DIALECTS[provider])
    strict = {each.name for each in adapted.definitions if each.strict}
    return {
        each.name: Treatment(each.name in strict, adapted.notes.get(each.name, ()))
        for each in definitions
    }


def _tokens(definition: Definition) -> int:
    """Providers differ in tokenizer and in how they present a tool, so this is only a guide."""
    fields = {key: getattr(definition, key) for key in ("name", "description", "parameters")}
    text = json.dumps(fields, ensure_ascii=False)
    ascii_chars = len(text.encode("ascii", "ignore"))
    return math.ceil(ascii_chars / _ASCII_PER_TOKEN) + len(text) - ascii_chars
