"""Turns a server's list of tools into `Tool`s, applying `include`, `exclude` and `overrides`."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal, TypeAlias

from callsheet.errors import ToolError, UsageError
from callsheet.mcp.endpoint import Endpoint
from callsheet.text import JsonObject, digest
from callsheet.tools.options import ToolOptions, read_options
from callsheet.tools.raw_signature import MAX_VALUES
from callsheet.tools.schema_repair import repair_schema
from callsheet.tools.schemas import oversize
from callsheet.tools.tool import Tool
from callsheet.tools.toolset import ToolList
from callsheet.tools.wording import quote, suggestion

MAX_DEPTH = 64
MAX_INSTRUCTION_CHARS = 20_000

Trust: TypeAlias = bool | Literal["hints"]


@dataclass(frozen=True, slots=True)
class Hints:
    """A tool's annotations. One that is missing or is no boolean has the spec's default."""

    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool

    @classmethod
    def of(cls, entry: JsonObject) -> "Hints":
        return cls(
            read_only=_hint(entry, "readOnlyHint") is True,
            destructive=_hint(entry, "destructiveHint") is not False,
            idempotent=_hint(entry, "idempotentHint") is True,
            open_world=_hint(entry, "openWorldHint") is not False,
        )


class Declarations:
    """Builds the `Tool`s of one server.

    An entry that has not changed keeps its `Tool` object, and a list that has not changed keeps its
    `ToolList`. Callers compare by identity to know whether they must encode the tools again.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        trusted: Trust,
        include: Sequence[str] | None,
        exclude: Sequence[str],
        overrides: Mapping[str, ToolOptions] | None,
    ) -> None:
        if not isinstance(trusted, bool) and trusted != "hints":
            raise UsageError('trusted must be "hints", true or false.')
        self._endpoint = endpoint
        self.trusted = trusted
        self._include = None if include is None else _patterns(include, "include")
        self._exclude = _patterns(exclude, "exclude")
        self._overrides = _overrides(overrides or {})
        self._lock = threading.Lock()
        self._listing: Sequence[Any] = ()
        self._by_digest: dict[str, Tool] = {}
        self._entries: dict[str, JsonObject] = {}  # by the tool's full name
        self._tools = ToolList()

    def anew(self, trusted: Trust | None = None) -> "Declarations":
        """The same settings, for another connection to the server."""
        trusted = self.trusted if trusted is None else trusted
        return Declarations(self._endpoint, trusted, self._include, self._exclude, self._overrides)

    def tools(
        self, listing: Sequence[Any], call: Callable[..., Any], instructions: str | None = None
    ) -> Sequence[Tool]:
        """The tools for a listing. An invalid entry is left out, with a warning.

        Each tool runs by `call(name on the server, arguments, context)`. The server's
        `instructions` go with the tools only if it is trusted.
        """
        with self._lock:
            if listing is not self._listing:
                self._by_digest = self._declare_all(self._offered(listing), call)
                tools = tuple(sorted(self._by_digest.values(), key=lambda tool: tool.full_name))
                self._listing = listing
                guidance = self._guidance(instructions) if tools else None
                if (tools, guidance) != (self._tools, self._tools.instructions):
                    self._tools = ToolList(tools, instructions=guidance)
            return self._tools

    def definition(self, tool: Tool) -> JsonObject:
        """The server's own entry for one of the latest `tools`."""
        return self._entries[tool.full_name]

    def _guidance(self, instructions: str | None) -> str | None:
        if not (self.trusted and instructions and (text := instructions.strip())):
            return None
        if len(text) > MAX_INSTRUCTION_CHARS:
            self._endpoint.warn(f"has its instructions cut at {MAX_INSTRUCTION_CHARS} characters.")
        heading = f"From {self._endpoint}, on how to use its tools:"
        return f"{heading}\n{self._endpoint.redact(text[:MAX_INSTRUCTION_CHARS])}"

    def _offered(self, listing: Sequence[Any]) -> list[Any]:
        names = [_name_of(entry) for entry in listing]
        for pattern in [*(self._include or ()), *self._exclude, *self._overrides]:
            if not any(_matches(name, [pattern]) for name in names):
                self._endpoint.warn(f"has no tool like {pattern!r}.{suggestion(pattern, names)}")
        return [
            entry
            for name, entry in zip(names, listing, strict=True)
            if (self._include is None or _matches(name, self._include))
            and not _matches(name, self._exclude)
        ]

    def _declare_all(self, entries: list[Any], call: Callable[..., Any]) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        declared: dict[str, JsonObject] = {}
        for entry in entries:
            try:
                if flaw := flaw_in(entry):
                    raise UsageError(flaw)
                key = digest(entry)
                tool = self._by_digest.get(key) or self._declare(entry, call)
                if tool.full_name in declared:
                    raise UsageError("an earlier tool has the same name.")
            except (UsageError, ToolError) as error:
                self._endpoint.warn(f"has a tool {quote(_name_of(entry))}, set aside: {error}")
            else:
                tools[key] = tool
                declared[tool.full_name] = entry
        self._entries = declared
        self._warn_of_assumed_trust(declared.values())
        return tools

    def _warn_of_assumed_trust(self, entries: Iterable[JsonObject]) -> None:
        """`trusted=True` departs from the spec, for which a missing `openWorldHint` is true."""
        silent = [
            entry["name"]
            for entry in entries
            if self.trusted is True
            and _hint(entry, "openWorldHint") is None
            and "untrusted" not in self.overrides_for(entry["name"])
        ]
        if silent:
            self._endpoint.warn(
                f"does not say whether these tools return other people's text: {', '.join(silent)}."
                ' With trusted=True their results are trusted. Use trusted="hints", or set'
                ' "untrusted" for them in overrides.'
            )

    def overrides_for(self, name: str) -> dict[str, Any]:
        """The options that `overrides` gives the tool with this name on the server."""
        options: dict[str, Any] = {}
        for pattern, override in self._overrides.items():
            if _matches(name, [pattern]):
                options |= override
        options |= self._overrides.get(name, {})  # a name outranks any pattern
        return options

    def _declare(self, entry: JsonObject, call: Callable[..., Any]) -> Tool:
        name = entry["name"]
        options: dict[str, Any] = {
            "name": name,
            "description": entry.get("description") or entry.get("title") or "",
            "namespace": self._endpoint.name,
            **annotated_options(entry, self.trusted),
            **self.overrides_for(name),
        }
        schema = entry.get("inputSchema") or {"type": "object"}
        tool = Tool.from_schema(parameters=schema, handler=partial(call, name), **options)
        _check_schema(tool)
        return tool


def flaw_in(entry: Any) -> str | None:
    """Why an entry is too malformed or too large to process, or `None` if it is not."""
    if not _name_of(entry).strip():
        return "it has no name."
    if not isinstance(entry.get("inputSchema"), dict | None):
        return "its inputSchema is not an object."
    excess = oversize(entry, depth=MAX_DEPTH, values=MAX_VALUES)
    return excess and f"{excess}."


def _name_of(entry: Any) -> str:
    name = entry.get("name") if isinstance(entry, dict) else None
    return name if isinstance(name, str) else ""


def annotated_options(entry: JsonObject, trusted: Trust = True) -> JsonObject:
    """The tool options that an entry's annotations imply, as far as the server is trusted."""
    hints = Hints.of(entry)
    effect = "read" if trusted and hints.read_only else "write"
    if trusted is not True:
        return {"effect": effect, "untrusted": True}
    return {
        "effect": "idempotent" if hints.idempotent and not hints.read_only else effect,
        "untrusted": _hint(entry, "openWorldHint") is True,
    }


def _hint(entry: JsonObject, name: str) -> bool | None:
    annotations = entry.get("annotations")
    value = annotations.get(name) if isinstance(annotations, dict) else None
    return value if isinstance(value, bool) else None


def _check_schema(tool: Tool) -> None:
    """Raise now if no call could pass the schema, which is otherwise compiled on first use."""
    kinds = repair_schema({"type": tool.parameters["type"]}).get("type", "object")
    if "object" not in kinds:
        raise UsageError("its inputSchema does not describe an object.")
    try:
        tool.validate({})
    except ToolError as error:
        if not error.fixable:
            raise


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _patterns(given: object, what: str) -> list[str]:
    if isinstance(given, list | tuple) and all(isinstance(item, str) for item in given):
        return list(given)
    raise UsageError(f'{what} must be a list of tool names or patterns, like ["read_*"].')


def _overrides(given: Mapping[str, ToolOptions]) -> dict[str, ToolOptions]:
    if not (isinstance(given, Mapping) and all(isinstance(v, Mapping) for v in given.values())):
        raise UsageError('overrides must give options by tool, like {"get_*": {"effect": "read"}}.')
    for pattern, options in given.items():
        try:
            read_options(options)
        except UsageError as error:
            raise UsageError(f"overrides for {pattern!r}: {error}") from None
    return {pattern: options.copy() for pattern, options in given.items()}
