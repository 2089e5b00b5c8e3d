"""Reads the tools that `lint`, `lock` and `eval` work on, from any kind of source."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from callsheet.cli.sources import load_tools
from callsheet.errors import UsageError
from callsheet.json_files import JsonFile
from callsheet.mcp import MCP
from callsheet.mcp.config import lists_servers, read_servers
from callsheet.tools.provider_tool import ProviderTool
from callsheet.tools.tool import Tool, tool
from callsheet.tools.toolset import Toolset
from callsheet.workbench.definitions import read_definitions

_JSON_SUFFIXES = (".json", ".jsonl", ".jsonc", ".ndjson")


def read_tools(
    sources: Sequence[str], *, trusted: bool = False, check_schemas: bool = True
) -> list[Tool]:
    """Read tools from Python files and modules, MCP servers and JSON files, without duplicates.

    `trusted` believes MCP servers' annotations, which is safe for a command that runs no tool.
    `check_schemas` rejects a JSON file that has an invalid schema, and names the line.
    """
    server = partial(MCP, trusted=trusted)
    found: list[Any] = []
    for source in dict.fromkeys(sources):
        if source.lower().startswith(("http://", "https://")):
            found.append(server(url=source))
        elif source.lower().endswith(_JSON_SUFFIXES):
            file = JsonFile(Path(source).expanduser())
            if file.values and lists_servers(file.values[0]):
                found += read_servers(file.path, server)
            else:
                found += read_definitions(file, check_schemas=check_schemas)
        elif source.lower().endswith(".toml"):
            found += read_servers(Path(source), server)
        elif source.lower().endswith((".yaml", ".yml")):  # would otherwise be run as Python
            raise UsageError(f"{source} is YAML. Give tools as Python or as JSON.")
        else:
            found += load_tools([source])
    distinct = {id(item): item for item in found}.values()
    if tools := [made for item in distinct for made in _tools_of(item)]:
        return tools
    raise UsageError(f"There are no tools in {', '.join(sources)}.")


def _tools_of(item: Any) -> Iterable[Tool]:
    if isinstance(item, Toolset):
        with item:  # disconnects; a server reconnects if one of its tools is called
            return item.tools()
    return [] if isinstance(item, ProviderTool) else [tool(item)]
