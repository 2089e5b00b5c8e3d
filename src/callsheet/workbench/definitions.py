"""Reads tool definitions in any provider's JSON format, or MCP's, as tools that cannot run."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from callsheet.errors import ToolError, UsageError
from callsheet.json_files import JsonFile
from callsheet.mcp.declarations import annotated_options, flaw_in
from callsheet.text import JsonObject
from callsheet.tools.tool import Tool
from callsheet.tools.wording import quote
from callsheet.workbench.schemas import schema_of

_log = logging.getLogger("callsheet")

# The keys under which the formats keep a definition, its schema, a list of definitions, and the
# body of a saved request or response.
_WRAPPERS = ("function", "toolSpec", "custom")
_SCHEMAS = (
    *("inputSchema", "input_schema"),
    *("parametersJsonSchema", "parameters_json_schema", "parameters"),
)
_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations")
_ENVELOPES = ("result", "body", "params", "config", "toolConfig")
# Provider-run tools that have no "type" field and are identified by their only key.
_HOSTED = {
    *("googlesearch", "googlesearchretrieval", "googlemaps", "codeexecution", "urlcontext"),
    *("filesearch", "computeruse", "retrieval", "cachepoint"),
}


@dataclass(frozen=True, slots=True)
class _NoCode:
    """The handler of a tool that is only a definition."""

    is_mcp: bool

    def __call__(self, arguments: JsonObject) -> NoReturn:
        raise ToolError("This tool is only a definition, so it cannot run.", fixable=False)


def tool_from_definition(definition: JsonObject, namespace: str | None = None) -> Tool:
    """Build a tool from one definition.

    A `"server"` field gives its namespace, and MCP annotations give its effect.
    """
    entry = next((definition[k] for k in _WRAPPERS if k in definition), definition)
    if not isinstance(entry, dict):
        raise UsageError(f"A definition must be an object, not {quote(entry)}.")
    key = next((key for key in _SCHEMAS if entry.get(key) is not None), None)
    schema = entry[key] if key else {"type": "object", "properties": {}}
    if not isinstance(schema, dict):
        raise UsageError(f'Tool {quote(entry.get("name"))}: "{key}" must be a JSON Schema object.')
    if flaw := flaw_in(entry):
        raise UsageError(f"This definition cannot be used: {flaw}")
    if key is None and (stray := next((k for k in entry if _is_schema(entry[k], k)), None)):
        raise UsageError(f'Tool {quote(entry["name"])}: rename {quote(stray)} to "parameters".')
    is_bedrock = "toolSpec" in definition
    return Tool.from_schema(
        name=entry["name"],
        description=entry.get("description"),
        parameters=schema.get("json", schema) if is_bedrock else schema,
        handler=_NoCode(is_mcp=key == "inputSchema" and not is_bedrock),
        namespace=definition.get("server") or namespace,
        **annotated_options(entry),
    )


def can_run(tool: Tool) -> bool:
    """Whether the tool has code behind it, unlike one that was read from JSON."""
    return not isinstance(tool.__wrapped__, _NoCode)


def can_declare_effect(tool: Tool) -> bool:
    """Whether the tool's format can state an effect. Python and MCP can; providers' cannot."""
    return not isinstance(tool.__wrapped__, _NoCode) or tool.__wrapped__.is_mcp


def read_definitions(file: JsonFile, *, check_schemas: bool) -> list[Tool]:
    """Read every tool in a file. An invalid definition raises an error that gives its line."""
    tools = []
    for definition, namespace in _definitions_in(file.values, file, near=None, namespace=None):
        try:
            tools.append(tool_from_definition(definition, namespace))
            if check_schemas:
                schema_of(tools[-1])
        except UsageError as error:
            raise file.fault(definition, str(error)) from None
    if not tools:
        raise file.fault(None, "there are no tools. Give a list of definitions.")
    return tools


def _definitions_in(
    value: Any, file: JsonFile, near: object, namespace: str | None
) -> Iterator[tuple[JsonObject, str | None]]:
    """Yield each definition under `value`, with its namespace.

    `near` is the last object seen. An error about a value that is not an object gives its line.
    """
    if isinstance(value, list):
        for item in value:
            yield from _definitions_in(item, file, near, namespace)
            near = item if isinstance(item, dict) else near
    elif not isinstance(value, dict):
        raise file.fault(near, f"a definition must be an object, not {quote(value)}.")
    elif _is_hosted(value):
        kind = quote(value.get("type") or next(iter(value)))
        _log.warning("%s: left out %s, which the provider defines.", file.path, kind)
    elif (inner := _contents(value)) is not None:
        own = value.get("name") if value.get("type") == "namespace" else value.get("server")
        yield from _definitions_in(inner, file, value, own or namespace)
    else:
        yield value, namespace


def _contents(value: JsonObject) -> Any:
    """Return what a request, response or tool group contains, or `None` for a definition."""
    if lists := [value[key] for key in _LISTS if value.get(key) is not None]:
        return lists
    if "name" in value:
        return None
    return next((value[key] for key in _ENVELOPES if isinstance(value.get(key), dict)), None)


def _is_hosted(value: JsonObject) -> bool:
    """Whether this is a tool that the provider runs, such as web search."""
    if any(value.get(key) is not None for key in (*_SCHEMAS, *_LISTS, *_WRAPPERS)):
        return False
    if isinstance(kind := value.get("type"), str):
        return kind not in ("function", "custom", "namespace", "object")
    return any(key.replace("_", "").lower() in _HOSTED for key in value)


def _is_schema(value: Any, key: str) -> bool:
    """Whether a field looks like the parameters' schema under the wrong key."""
    is_result = key.lower().startswith(("output", "response", "return"))
    return isinstance(value, dict) and "properties" in value and not is_result
