"""Adapts the tools of one request to a dialect, and decides which of them can be strict."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from callsheet.providers.dialects.aliases import Aliases
from callsheet.providers.dialects.keywords import types
from callsheet.providers.dialects.normal import DEFS, MAX_VALUES, NormalForm, Unusable, outline
from callsheet.providers.dialects.rewriter import Rewrite
from callsheet.providers.dialects.table import Dialect, Grammar
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition

_LONG_ENUM = 250


@dataclass(frozen=True)
class Adapted:
    """The `definitions` to send, in the order given, and `notes` on the tools that have any.

    A note that begins "not strict:" or "set aside:" gives a reason; the others record a change.
    """

    definitions: tuple[Definition, ...]
    notes: dict[str, tuple[str, ...]]
    _aliases: dict[str, Aliases]

    def restore(self, name: str, arguments: JsonObject) -> JsonObject:
        """A call's arguments under their own names; the same object if none had an alias."""
        return self._aliases[name].restore(arguments) if name in self._aliases else arguments


def adapt(definitions: Sequence[Definition], dialect: Dialect, *, strict: bool = True) -> Adapted:
    """Rewrite the definitions for a dialect.

    Some providers limit the total size of strict schemas. That budget goes to ordinary tools first,
    in order, then to standby tools, then to deferred ones.
    """
    request = _RequestTools(dialect, dialect.strict if strict else None)
    by_priority = sorted(
        definitions, key=lambda definition: (definition.deferred, definition.standby)
    )
    adapted = {definition.name: request.add(definition) for definition in by_priority}
    sent = tuple(filter(None, (adapted[definition.name] for definition in definitions)))
    notes = {name: tuple(dict.fromkeys(notes)) for name, notes in request.notes.items() if notes}
    return Adapted(sent, notes, request.aliases)


class _RequestTools:
    """Adapts tools one at a time, and tracks how much of the strict budget they have used."""

    def __init__(self, dialect: Dialect, strict: Grammar | None) -> None:
        self.notes: dict[str, list[str]] = {}
        self.aliases: dict[str, Aliases] = {}
        self._dialect = dialect
        self._strict = strict
        self._spent: Counter[str] = Counter()

    def add(self, definition: Definition) -> Definition | None:
        """The tool with its whole schema, or else with an outline of it, or else `None`."""
        try:
            return self._rewritten(definition, definition.parameters)
        except Unusable as error:
            fault = str(error)
        except RecursionError:
            fault = "its references nest too deeply"
        try:
            outlined = self._rewritten(definition, outline(definition.parameters))
        except Unusable:
            self.notes[definition.name] = [f"set aside: the schema cannot be sent, because {fault}"]
            return None
        self.notes[definition.name].append(f"only the schema's outline is sent, because {fault}")
        return outlined

    def _rewritten(self, definition: Definition, parameters: JsonObject) -> Definition:
        notes = self.notes[definition.name] = []
        form = NormalForm(parameters)
        aliases = Aliases(form, self._dialect.property_name)
        if aliases.by_name:
            self.aliases[definition.name] = aliases
        strict = self._strict_rewrite(form, aliases, notes)
        rewrite = strict or Rewrite(form, self._dialect.loose, aliases.by_name)
        notes += [f"{name!r} is sent as {alias!r}" for name, alias in aliases.by_name.items()]
        notes += form.notes + rewrite.notes
        return replace(definition, parameters=rewrite.schema, strict=strict is not None)

    def _strict_rewrite(
        self, form: NormalForm, aliases: Aliases, notes: list[str]
    ) -> Rewrite | None:
        if self._strict is None:
            return None
        rewrite = Rewrite(form, self._strict, aliases.by_name)
        reasons = rewrite.obstacles or self._spend(_measure(rewrite.schema), self._strict)
        notes += [f"not strict: {reason}" for reason in reasons]
        return None if reasons else rewrite

    def _spend(self, size: Counter[str], grammar: Grammar) -> list[str]:
        """Take a tool's share of the budget, or say why it cannot have one."""
        if over := _exceeded(size, grammar.tool_limits):
            return [f"it has over {limit}" for limit in over]
        total = self._spent + Counter({name: size[name] for name in grammar.request_limits})
        if over := _exceeded(total, grammar.request_limits):
            return [f"the request would have over {limit}" for limit in over]
        self._spent = total
        return []


def _measure(schema: JsonObject) -> Counter[str]:
    """The quantities that strict modes limit. A shared definition counts at each use."""
    size = Counter({"strict tools": 1})
    definitions = schema.get("$defs", {})
    size["characters of names and values"] = sum(map(len, definitions))
    pending: list[tuple[JsonObject, int, tuple[str, ...]]] = [(schema, 0, ())]
    while pending and size["subschemas"] <= MAX_VALUES:  # cycles multiply the ways to a definition
        size["subschemas"] += 1
        node, level, following = pending.pop()
        _count(node, size)
        children = [*node.get("anyOf", ()), *node.get("properties", {}).values()]
        if "items" in node:
            children.append(node["items"])
        if "properties" in node or "items" in node:
            level += 1
            size["levels"] = max(size["levels"], level)
        pending += [(child, level, following) for child in children]
        if (key := node.get("$ref", "").removeprefix(DEFS)) and key not in following:
            pending.append((definitions[key], level, (*following, key)))
    return size


def _exceeded(size: Counter[str], limits: Mapping[str, int]) -> list[str]:
    limits = {**limits, "subschemas": MAX_VALUES}
    return [f"{limit:,} {name}" for name, limit in limits.items() if size[name] > limit]


def _count(node: JsonObject, size: Counter[str]) -> None:
    if "anyOf" in node or len(types(node)) > 1:
        size["unions"] += 1
    if properties := node.get("properties"):
        size["properties"] += len(properties)
        size["optional properties"] += len(properties.keys() - node.get("required", ()))
        size["characters of names and values"] += sum(map(len, properties))
    if values := node.get("enum"):
        characters = sum(len(str(value)) for value in values)
        size["enum values"] += len(values)
        size["characters of names and values"] += characters
        if len(values) > _LONG_ENUM:
            size["characters in long enums"] += characters
