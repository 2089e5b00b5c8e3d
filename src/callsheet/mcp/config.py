"""Finds the servers in the configuration file of an MCP client.

Claude Code, Claude Desktop, Cursor and VS Code write JSON, and Codex writes TOML. They differ in
where the servers stand, which is handled here, and in the keys of an entry: see `config_entry.py`.
"""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from callsheet.errors import UsageError
from callsheet.json_files import JsonFile
from callsheet.mcp.config_entry import Entry
from callsheet.mcp.endpoint import log
from callsheet.text import JsonObject

T = TypeVar("T")

_SECTIONS = (("mcpServers",), ("servers",), ("mcp_servers",), ("mcp", "servers"), ("mcp.servers",))


def read_servers(path: Path, make: Callable[..., T]) -> list[T]:
    """Call `make`, with the arguments of `MCP`, for each enabled server in the file.

    A server that cannot be used is left out with a warning, which gives the file and line. If that
    leaves none, the same is raised as a `UsageError`.
    """
    path = path.expanduser()
    file = _TomlFile(path) if path.suffix.lower() == ".toml" else JsonFile(path)
    servers, faults = [], []
    for name, section in _listed(file).items():
        try:
            entry = Entry(section[name], path)
            if not entry.is_enabled():
                continue
            servers.append(make(name=name, **entry.arguments()))
        except UsageError as error:
            faults.append(file.fault(section, f"server {name!r}: {error}", key=name))
        else:
            if ignored := ", ".join(map(repr, entry.unknown_keys())):
                log.warning("%s", file.fault(section, f"server {name!r}: ignored {ignored}.", name))
    if faults and not servers:
        raise UsageError("\n".join(map(str, faults)))
    for fault in faults:
        log.warning("%s That server is left out.", fault)
    return servers


def lists_servers(document: object) -> bool:
    """Whether a parsed JSON file is a client's configuration."""
    return any(_at(document, *keys) is not None for keys in (*_SECTIONS, ("projects",)))


class _TomlFile:
    """A TOML file, with the interface of `JsonFile`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._text = path.read_text("utf-8-sig")
            self.values = [tomllib.loads(self._text)]
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UsageError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from None

    def fault(self, near: object, cause: str, key: str | None = None) -> UsageError:
        """An error with the line on which the server `key` begins. The parser keeps no lines."""
        start = rf"""^[ \t]*(\[?[ \t]*mcp_servers\.)?["']?{re.escape(key or "")}["']?[ \t]*[].=]"""
        found = re.search(start, self._text, re.MULTILINE) if key else None
        line = self._text.count("\n", 0, found.start() if found else 0) + 1
        return UsageError(f"{self._path}, line {line}: {cause}")


def _listed(file: JsonFile | _TomlFile) -> dict[str, JsonObject]:
    """By a server's name, the object that holds its entry. A project's wins over the user's."""
    document = file.values[0] if len(file.values) == 1 else None
    project = _current_project(document)
    found = [*(_at(document, *keys) for keys in _SECTIONS), _at(project, "mcpServers")]
    sections = [section for section in found if section is not None]
    if not (sections and all(isinstance(section, dict) for section in sections)):
        scope = " for this folder" if _at(document, "projects") else ""
        expected = '"mcpServers", "servers" or "mcp_servers"'
        raise file.fault(None, f"expected one object of servers{scope}, under {expected}.")
    disabled = _at(project, "disabledMcpServers")
    return {
        name: section
        for section in sections
        for name in section
        if not (isinstance(disabled, list) and name in disabled)
    }


def _current_project(document: object) -> object:
    """Claude Code keeps settings by project. This gives those of the nearest enclosing one."""
    projects = _at(document, "projects")
    by_folder = {Path(key): projects[key] for key in projects} if isinstance(projects, dict) else {}
    here = Path.cwd()
    return next(
        (by_folder[folder] for folder in (here, *here.parents) if folder in by_folder), None
    )


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
