"""Runs every lint rule over a set of tools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from callsheet.errors import UsageError
from callsheet.tools.tool import Tool
from callsheet.workbench.lint.catalog_rules import check_catalog
from callsheet.workbench.lint.findings import Finding, Ignores
from callsheet.workbench.lint.parameter_rules import check_parameters
from callsheet.workbench.lint.profiles import Profile, profiles
from callsheet.workbench.lint.tool_rules import check_tool
from callsheet.workbench.schemas import checked_schema


@dataclass(frozen=True, slots=True)
class Report:
    """The result of linting. `findings` are in tool order; `ignored` counts those left out."""

    profiles: list[Profile]
    findings: list[Finding]
    ignored: int


def lint(tools: Sequence[Tool], ignore: Sequence[str] = ()) -> Report:
    """Check the tools. Each entry of `ignore` is `CODE` or `TOOL:CODE`."""
    ignores, measured = Ignores(tools, ignore), profiles(tools)
    found = list(chain(*map(check_tool, tools), *map(_check_schema, tools), check_catalog(tools)))
    invalid = {finding.tool for finding in found if finding.code == "invalid-schema"}
    found += (loss for each in measured if each.name not in invalid for loss in each.losses())
    places: dict[str | None, int] = {each.name: place for place, each in enumerate(measured)}
    kept = [finding for finding in found if finding not in ignores]
    kept.sort(key=lambda finding: places.get(finding.tool, len(places)))
    return Report(measured, kept, len(found) - len(kept))


def _check_schema(tool: Tool) -> Iterator[Finding]:
    try:
        schema = checked_schema(tool.parameters)
    except UsageError as fault:
        problem = f"No call can pass its schema: {fault}."
        yield Finding("invalid-schema", tool.full_name, problem, "Correct the JSON Schema.")
    else:
        yield from check_parameters(tool, schema)
