"""The tools of one request in one dialect: which are strict, which are not, and why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from callsheet.providers.dialects.aliases import Aliases
from callsheet.providers.dialects.normal import NormalForm, Unusable, outline
from callsheet.providers.dialects.rewriter import Rewrite
from callsheet.providers.dialects.size import excess, measure
from callsheet.providers.dialects.table import Dialect, Grammar
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition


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
    """Earlier tools have first claim on a strict budget, then standby and deferred ones."""
    request = _Request(dialect, dialect.strict if strict else None)
    in_line = sorted(definitions, key=lambda definition: (definition.deferred, definition.standby))
    adapted = {definition.name: request.add(definition) for definition in in_line}
    sent = tuple(filter(None, (adapted[definition.name] for definition in definitions)))
    notes = {name: tuple(dict.fromkeys(notes)) for name, notes in request.notes.items() if notes}
    return Adapted(sent, notes, request.aliases)


class _Request:
    def __init__(self, dialect: Dialect, strict: Grammar | None) -> None:
        self.notes: dict[str, list[str]] = {}
        self.aliases: dict[str, Aliases] = {}
        self._dialect = dialect
        self._strict = strict
        self._spent: Counter[str] = Counter()

    def add(self, definition: Definition) -> Definition | None:
        """The tool with its whole schema; failing that, with an outline; failing that, nothing."""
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
        reasons = rewrite.obstacles or self._spend(measure(rewrite.schema), self._strict)
        notes += [f"not strict: {reason}" for reason in reasons]
        return None if reasons else rewrite

    def _spend(self, size: Counter[str], grammar: Grammar) -> list[str]:
        """Take a tool's share of the budget, or say why it cannot have one."""
        if over := excess(size, grammar.tool_limits):
            return [f"it has over {limit}" for limit in over]
        total = self._spent + Counter({name: size[name] for name in grammar.request_limits})
        if over := excess(total, grammar.request_limits):
            return [f"the request would have over {limit}" for limit in over]
        self._spent = total
        return []
