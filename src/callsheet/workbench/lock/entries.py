"""What the lock records of each tool."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from callsheet.text import JsonObject
from callsheet.tools.catalog import Catalog
from callsheet.tools.options import Effect
from callsheet.tools.tool import Tool
from callsheet.workbench.schemas import schema_of


class Entry(BaseModel):
    """Of a callback, only that there is one. The file leaves out what has its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    version: int
    migrate: bool = False
    former_names: list[str] = []
    effect: Effect
    resource: list[str] = []
    untrusted: bool = False
    private: bool = False
    allow_tainted: bool = False
    approval: bool = False
    authorize: bool = False
    once: bool | str = False
    description: str
    parameters: JsonObject


def entries_of(tools: Sequence[Tool]) -> dict[str, Entry]:
    """By full name, in an order that does not depend on the order of anything in the source."""
    catalog = Catalog(tools)
    ordered = sorted(catalog.tools, key=lambda tool: tool.full_name)
    return {tool.full_name: _entry(tool, catalog.names_of(tool)[1:]) for tool in ordered}


def _entry(tool: Tool, former_names: list[str]) -> Entry:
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
        approval=options.approval is not None,
        authorize=options.authorize is not None,
        once=options.once,
        description=tool.description,
        parameters=_in_order(schema),
    )


def _in_order(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _in_order(value[name], name) for name in sorted(value)}
    if isinstance(value, list):
        items = [_in_order(item) for item in value]
        return sorted(items, key=str) if key in ("required", "enum") else items
    return value
