"""The lock file: what it records about each tool, and how it is read and written."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from callsheet.errors import UsageError
from callsheet.json_files import JsonFile
from callsheet.text import JsonObject
from callsheet.tools.catalog import Catalog
from callsheet.tools.options import Effect
from callsheet.tools.tool import Tool
from callsheet.tools.wording import place, quote
from callsheet.workbench.schemas import checked_schema, schema_of

FORMAT = 1
_RESTORE = "Restore the file from version control."


class Entry(BaseModel):
    """One locked tool.

    For a callback, only its presence is recorded. Fields with their default value are not written.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    version: int
    migrate: bool = False
    former_names: list[str] = []
    effect: Effect
    resource: list[str] = []
    untrusted: bool = False
    private: bool = False
    allow_tainted: bool = False
    origin: dict[str, str | None] | None = None
    vouches: dict[str, str] = {}
    reveal: bool | list[str] = False
    approval: bool = False
    authorize: bool = False
    once: bool | str = False
    description: str
    parameters: JsonObject


def entries_of(tools: Sequence[Tool]) -> dict[str, Entry]:
    """Build the entries, by full name. They are sorted, so reordering code changes nothing."""
    catalog = Catalog(tools)
    ordered = sorted(catalog.tools, key=lambda tool: tool.full_name)
    return {tool.full_name: _entry_of(tool, catalog.names_of(tool)[1:]) for tool in ordered}


def _entry_of(tool: Tool, former_names: list[str]) -> Entry:
    schema = schema_of(tool)
    options = tool.options
    return Entry(
        version=options.version,
        migrate=options.migrate is not None,
        former_names=former_names,
        effect=options.effect,
        resource=sorted(options.resource),
        untrusted=options.untrusted,
        private=options.private,
        allow_tainted=options.allow_tainted,
        origin=None if options.origin is None else dict(sorted(options.origin.items())),
        vouches=dict(sorted((options.vouches or {}).items())),
        reveal=options.reveal is True or sorted(options.reveal or ()) or False,
        approval=options.approval is not None,
        authorize=options.authorize is not None,
        once=options.once,
        description=tool.description,
        parameters=_sorted_schema(schema),
    )


def _sorted_schema(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _sorted_schema(value[name], name) for name in sorted(value)}
    if isinstance(value, list):
        items = [_sorted_schema(item) for item in value]
        return sorted(items, key=str) if key in ("required", "enum") else items
    return value


def read_lock(path: Path) -> dict[str, Entry]:
    """Read the entries, by full name. A damaged or newer file raises `UsageError`."""
    file = JsonFile(path)
    match file.values:
        case [{"callsheet_lock": int(number)} as document] if number > FORMAT:
            raise file.fault(document, f"format {number} needs a newer callsheet. Upgrade it.")
        case [{"callsheet_lock": 1, "tools": dict(tools)}]:
            return {name: _read_entry(name, fields, file) for name, fields in tools.items()}
    raise file.fault(None, "this is not a lock file. Name another with --file, or remove it.")


def write_lock(path: Path, entries: dict[str, Entry]) -> None:
    """Write the file atomically, so that a failure leaves the old one intact."""
    tools = {name: entry.model_dump(exclude_defaults=True) for name, entry in entries.items()}
    text = json.dumps({"callsheet_lock": FORMAT, "tools": tools}, indent=2, ensure_ascii=False)
    target = path.resolve()
    temporary = target.with_name(f"{target.name}.tmp")
    try:
        temporary.write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace", newline="\n")
        temporary.replace(target)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


def _read_entry(name: str, fields: object, file: JsonFile) -> Entry:
    try:
        entry = Entry.model_validate(fields)
        checked_schema(entry.parameters)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{place([name, *first['loc']])}: {first['msg']}"
        raise file.fault(fields, f"{cause}. {_RESTORE}") from None
    except UsageError as fault:
        raise file.fault(
            fields, f"{quote(name)} has a faulty schema: {fault}. {_RESTORE}"
        ) from None
    return entry
