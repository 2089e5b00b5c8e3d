"""Lint findings, the severity of each rule, and the ways to ignore a finding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

from callsheet.errors import UsageError
from callsheet.tools.tool import Tool
from callsheet.tools.wording import suggestion

Severity: TypeAlias = Literal["error", "warning", "note"]

SEVERITIES: dict[str, Severity] = {
    "invalid-schema": "error",
    "duplicate-name": "error",
    "missing-description": "error",
    "vague-description": "error",
    "cryptic-parameter": "error",
    "secret-parameter": "error",
    "wrong-effect": "error",
    "thin-description": "warning",
    "cryptic-name": "warning",
    "undocumented-parameter": "warning",
    "prose-enum": "warning",
    "invites-guessing": "warning",
    "identity-parameter": "warning",
    "overlapping-tools": "warning",
    "missing-namespace": "warning",
    "too-many-tools": "warning",
    "unsendable-schema": "warning",
    "unstated-result": "note",
    "undeclared-effect": "note",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem. `tool` is the tool's full name, or `None` if it concerns the whole set."""

    code: str
    tool: str | None
    problem: str
    fix: str
    parameter: str | None = None

    @property
    def severity(self) -> Severity:
        """The severity of the rule that found it."""
        return SEVERITIES[self.code]


class Ignores:
    """The findings to leave out, from each tool's `lint_ignore` and from `--ignore [TOOL:]CODE`."""

    def __init__(self, tools: Sequence[Tool], entries: Sequence[str]) -> None:
        self._everywhere: set[str] = set()
        self._by_tool: defaultdict[str | None, set[str]] = defaultdict(set)
        for tool in tools:
            for code in tool.options.lint_ignore:
                self._by_tool[tool.full_name].add(
                    _checked_code(code, f"lint_ignore of {tool.full_name}")
                )
        for entry in entries:
            pattern, _, code = entry.rpartition(":")
            _checked_code(code, f"--ignore {entry}")
            if not pattern:
                self._everywhere.add(code)
                continue
            for name in _matching_tools(pattern, tools):
                self._by_tool[name].add(code)

    def __contains__(self, finding: Finding) -> bool:
        return finding.code in self._everywhere or finding.code in self._by_tool[finding.tool]


def _checked_code(code: str, where: str) -> str:
    if code not in SEVERITIES:
        hint = suggestion(code, SEVERITIES) or f" The rules are {', '.join(SEVERITIES)}."
        raise UsageError(f"{where}: there is no rule {code!r}.{hint}")
    return code


def _matching_tools(pattern: str, tools: Sequence[Tool]) -> list[str]:
    names = [
        tool.full_name
        for tool in tools
        if pattern in (tool.name, tool.full_name) or fnmatchcase(tool.full_name, pattern)
    ]
    if not names:
        hint = suggestion(pattern, (tool.full_name for tool in tools))
        raise UsageError(f"--ignore names no tool with {pattern!r}.{hint}")
    return names
