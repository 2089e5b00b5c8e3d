"""The `tools` of a Messages request."""

from collections.abc import Sequence

from callsheet.errors import UsageError
from callsheet.text import JsonObject
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

# The versions that the most models have. A tool's `type` option picks another.
_VERSIONS = {
    "web_search": "web_search_20250305",
    "web_fetch": "web_fetch_20250910",
    "code_execution": "code_execution_20250825",
}
_VERSION_THAT_CALLS_TOOLS = "code_execution_20260120"
_SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}


def tool_list(
    tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
) -> list[JsonObject]:
    """The search comes last, since the last tool may get a cache mark and a deferred one cannot."""
    theirs = [_provider_tool(tool) for tool in provider_tools]
    if any(tool.deferred for tool in tools):
        theirs.append(_SEARCH)
    if taken := {tool.name for tool in tools} & {tool["name"] for tool in theirs}:
        raise UsageError(
            f"Anthropic's own tool is named {min(taken)}, and so is one of yours. "
            "Rename yours with tool(function, name=...)."
        )
    programs = [_provider_tool(tool)["type"] for tool in provider_tools if tool.calls_tools]
    return [*(_definition(tool, programs) for tool in tools), *theirs]


def _definition(tool: Definition, programs: list[str]) -> JsonObject:
    fields = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
    switches = {
        "strict": tool.strict,
        "defer_loading": tool.deferred,
        "allowed_callers": programs and ["direct", *programs],
    }
    return fields | {name: value for name, value in switches.items() if value}


def _provider_tool(tool: ProviderTool) -> JsonObject:
    version = _VERSION_THAT_CALLS_TOOLS if tool.calls_tools else _VERSIONS[tool.kind]
    return {"type": version, "name": tool.kind, **tool.options}
