"""Reads eval cases from files, and gives each the tools that it offers the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from callsheet.errors import UsageError
from callsheet.text import digest
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool
from callsheet.tools.wording import listing, quote
from callsheet.workbench.definitions import can_run, tool_from_definition
from callsheet.workbench.evals.case_validation import case_errors
from callsheet.workbench.evals.files import located_errors, read_entries
from callsheet.workbench.evals.formats import BfclCase, NativeCall, NativeCase
from callsheet.workbench.schemas import schema_of

Spec: TypeAlias = NativeCase | BfclCase


@dataclass(frozen=True, slots=True)
class Case:
    """A case as it was written (`spec`), with its tools resolved (`catalog`)."""

    id: str
    spec: Spec
    catalog: Catalog


def read_cases(paths: Sequence[Path], tools: Sequence[Tool]) -> list[Case]:
    """Read and validate the cases. Those that list no tools of their own are given `tools`."""
    shared = Catalog(tools)
    cases: dict[str, Case] = {}
    for path in paths:
        entries = read_entries(path)
        if not entries:
            raise UsageError(f"{path} has no cases.")
        for entry, locate in entries:
            with located_errors(locate):
                case = _build_case(_parse_spec(entry), shared)
                if case.id in cases:
                    raise UsageError(f"an earlier case is also {quote(case.id)}. Give it an id.")
            cases[case.id] = case
    return list(cases.values())


def sample(cases: Sequence[Case], size: int, seed: int) -> list[Case]:
    """Draw a uniform sample, in random order. It depends only on the cases' ids and the seed."""
    if size > len(cases):
        raise UsageError(f"Cannot sample {size} of {len(cases)} cases. Ask for fewer.")
    return sorted(cases, key=lambda case: digest(seed, case.id))[:size]


def require_runnable(cases: Sequence[Case]) -> None:
    """Raise `UsageError` if any case has a tool that is only a definition."""
    for case in cases:
        for tool in case.catalog.tools:
            if not can_run(tool):
                raise UsageError(
                    f"{quote(tool.full_name)} is only a definition, so it cannot run. "
                    "Leave --execute out, or give Python tools or an MCP server with --tools."
                )


def _parse_spec(entry: object) -> Spec:
    if not isinstance(entry, dict):
        raise UsageError(f"a case is an object with a prompt and expect, not {quote(entry)}.")
    return (BfclCase if "messages" in entry else NativeCase).model_validate(entry)


def _build_case(spec: Spec, shared: Catalog) -> Case:
    catalog = shared
    if spec.tools is not None:
        catalog = Catalog(
            _find_tool(entry, shared) if isinstance(entry, str) else tool_from_definition(entry)
            for entry in spec.tools
        )
    if not catalog.tools:
        raise UsageError("the case has no tools. Pass --tools, or list them under tools.")
    for expected in spec.expected():
        tool = _find_tool(expected.name, catalog)
        if isinstance(expected, NativeCall):  # BFCL's cases are not the user's to correct
            schema = schema_of(tool)
            if error := next(
                case_errors(expected.arguments, [schema], schema, (expected.name,)), None
            ):
                raise UsageError(error)
    return Case(spec.id or spec.prompt, spec, catalog)


def _find_tool(name: str, catalog: Catalog) -> Tool:
    for tool in catalog.tools:
        if tool.full_name == name:
            return tool
    names = listing([tool.full_name for tool in catalog.tools]) or "none; pass --tools"
    raise UsageError(f"there is no tool {quote(name)}. The tools are {names}.")
