"""Reads the JSON file in which MCP clients list their servers."""

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from callsheet.errors import UsageError
from callsheet.json_files import JsonFile
from callsheet.text import JsonObject

T = TypeVar("T")

_SECTIONS = ("mcpServers", "servers")
_TYPES = ("stdio", "http", "streamable-http", "streamable_http", "streamableHttp")
_OWN_KEYS = ("trusted", "include", "exclude", "overrides")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}")


def read_servers(path: Path, make: Callable[..., T]) -> list[T]:
    """Call `make`, with the arguments of `MCP`, for each enabled server in the file.

    A mistake raises `UsageError` with the file and line.
    """
    file = JsonFile(path)
    entries, servers = _entries(file), []
    for name, entry in entries.items():
        try:
            if _is_enabled(entry):
                servers.append(_server(name, entry, path, make))
        except UsageError as error:
            raise file.fault(entries, f"server {name!r}: {error}", key=name) from None
    return servers


def _entries(file: JsonFile) -> JsonObject:
    match file.values:
        case [dict() as document]:
            match [document[key] for key in _SECTIONS if key in document]:
                case [dict() as entries]:
                    return entries
    raise file.fault(None, 'expected one "mcpServers" or "servers" object.')


def _is_enabled(entry: object) -> bool:
    if not isinstance(entry, dict):
        raise UsageError('it must be an object with a "command" or a "url".')
    for switch in ("disabled", "enabled"):
        if not isinstance(entry.get(switch), bool | None):
            raise UsageError(f'"{switch}" must be true or false.')
    return not entry.get("disabled") and entry.get("enabled") is not False


def _server(name: str, entry: JsonObject, path: Path, make: Callable[..., T]) -> T:
    entry = {key: value for key, value in entry.items() if value is not None}
    expand = partial(_expanded, path=path)
    if entry.get("type", "stdio") not in _TYPES:
        raise UsageError(f'type {entry["type"]!r} is not supported. Use "stdio" or "http".')
    if "envFile" in entry:
        raise UsageError('"envFile" is not supported. Use "env", with ${VARIABLE} for secrets.')
    if not isinstance(arguments := entry.get("args", []), list):
        raise UsageError('"args" must be a list of strings.')
    return make(
        name=name,
        command=expand([entry["command"], *arguments]) if "command" in entry else None,
        **{key: expand(entry.get(key)) for key in ("url", "env", "cwd", "headers")},
        **{key: entry[key] for key in _OWN_KEYS if key in entry},
    )


def _expanded(value: Any, path: Path) -> Any:
    """Fill in `${...}` variables, and turn numbers and booleans into the text a process needs."""
    match value:
        case str():
            return _VARIABLE.sub(lambda match: _variable(match[1], match[2], path), value)
        case list():
            return [_expanded(item, path) for item in value]
        case dict():
            return {key: _expanded(item, path) for key, item in value.items()}
        case int() | float():
            return json.dumps(value)
    return value


def _variable(name: str, default: str | None, path: Path) -> str:
    if name == "workspaceFolder":
        folder = path.resolve().parent
        return str(folder.parent if folder.name in (".vscode", ".cursor") else folder)
    if name == "userHome":
        return str(Path.home())
    if default is not None:
        return os.environ.get(name) or default
    if name.startswith("input:"):
        raise UsageError(f"${{{name}}} needs an editor to ask for it. Use ${{VARIABLE}} instead.")
    if name not in os.environ:
        raise UsageError(f"the environment variable {name} is not set. Set it, or give a default.")
    return os.environ[name]
