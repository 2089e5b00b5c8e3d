"""Findings that an author has chosen to live with."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from callsheet.errors import UsageError
from callsheet.tools.tool import Tool
from callsheet.tools.wording import suggestion
from callsheet.workbench.lint.findings import SEVERITIES, Finding


class Ignores:
    """The tools' own `lint_ignore`, and entries written `CODE` or `TOOL:CODE`."""

    def __init__(self, tools: Sequence[Tool], entries: Sequence[str]) -> None:
        self._everywhere: set[str] = set()
        self._by_tool: defaultdict[str | None, set[str]] = defaultdict(set)
        for tool in tools:
            for code in tool.options.lint_ignore:
                self._by_tool[tool.full_name].add(_known(code, f"lint_ignore of {tool.full_name}"))
        for entry in entries:
            pattern, _, code = entry.rpartition(":")
            _known(code, f"--ignore {entry}")
            if not pattern:
                self._everywhere.add(code)
                continue
            for name in _matching(pattern, tools):
                self._by_tool[name].add(code)

    def __contains__(self, finding: Finding) -> bool:
        return finding.code in self._everywhere or finding.code in self._by_tool[finding.tool]


def _known(code: str, where: str) -> str:
    if code not in SEVERITIES:
        hint = suggestion(code, SEVERITIES) or f" The rules are {', '.join(SEVERITIES)}."
        raise UsageError(f"{where}: there is no rule {code!r}.{hint}")
    return code


def _matching(pattern: str, tools: Sequence[Tool]) -> list[str]:
    names = [
        tool.full_name
        for tool in tools
        if pattern in (tool.name, tool.full_name) or fnmatchcase(tool.full_name, pattern)
    ]
    if not names:
        hint = suggestion(pattern, (tool.full_name for tool in tools))
        raise UsageError(f"--ignore names no tool with {pattern!r}.{hint}")
    return names
