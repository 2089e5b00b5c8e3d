"""The JSON file in which MCP clients list their servers."""

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from callsheet.errors import UsageError
from callsheet.text import JsonObject

T = TypeVar("T")

_SECTIONS = ("mcpServers", "servers")
_TYPES = ("stdio", "http", "streamable-http", "streamable_http", "streamableHttp")
_OWN_KEYS = ("trusted", "include", "exclude", "overrides")
_STRING = r'("(?:[^"\\\n]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}")


class _Fault(Exception):
    """Its arguments: the cause, and the key near which it lies."""


def read_servers(path: Path, make: Callable[..., T]) -> list[T]:
    """`make(name=, ...)` for each enabled server. A fault is refused with its file and line."""
    text = read_text(path)
    try:
        entries = _entries(json.loads(text, object_pairs_hook=_without_repeats))
        return [
            _server(name, entry, path, make) for name, entry in entries.items() if _is_on(entry)
        ]
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be a list of servers.") from None
    except _Fault as fault:
        cause, key = fault.args
        found = re.search(rf'"{re.escape(key)}"\s*:', text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise UsageError(f"{path}, line {line}: {cause}") from None


def read_text(path: Path) -> str:
    """The text, with the comments and trailing commas that editors allow blanked out."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = extra.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
    return text


def _without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    found: JsonObject = {}
    for key, value in pairs:
        if key in found:
            raise _Fault(f"{key!r} is given twice. Remove or rename one.", key)
        found[key] = value
    return found


def _entries(document: Any) -> JsonObject:
    sections = [key for key in _SECTIONS if isinstance(document, dict) and key in document]
    if len(sections) != 1 or not isinstance(entries := document[sections[0]], dict):
        raise _Fault('expected one "mcpServers" or "servers" object.', _SECTIONS[0])
    for name, entry in entries.items():
        if not isinstance(entry, dict):
            raise _Fault(f'server {name!r} must be an object with a "command" or a "url".', name)
        for switch in ("disabled", "enabled"):
            if not isinstance(entry.get(switch), bool | None):
                raise _Fault(f'server {name!r}: "{switch}" must be true or false.', name)
    return entries


def _is_on(entry: JsonObject) -> bool:
    return not entry.get("disabled") and entry.get("enabled") is not False


def _server(name: str, entry: JsonObject, path: Path, make: Callable[..., T]) -> T:
    entry = {key: value for key, value in entry.items() if value is not None}
    expand = partial(_expanded, path=path)
    try:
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
    except UsageError as error:
        raise _Fault(f"server {name!r}: {error}", name) from None


def _expanded(value: Any, path: Path) -> Any:
    """With variables filled in, and numbers and booleans as the text that a process needs."""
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
