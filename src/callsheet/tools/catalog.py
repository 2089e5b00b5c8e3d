"""A fixed set of tools, and the names by which a model calls them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from callsheet.errors import ToolError, UsageError
from callsheet.tools.definition import Definition
from callsheet.tools.names import legal_name, wire_names, with_name
from callsheet.tools.tool import Tool, as_tool
from callsheet.tools.wording import listing, quote, suggestion

T = TypeVar("T")


class Catalog:
    """Tools by name. No two may share a current or a former name.

    Attributes:
        tools: The tools, in the order given.
        instructions: What their toolsets add to the system prompt.
        sent_whole: The full names of the tools whose results must not be truncated.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]],
        *,
        instructions: Sequence[str] = (),
        sent_whole: Iterable[Tool] = (),
    ) -> None:
        self.instructions = instructions
        self.sent_whole = frozenset(tool.full_name for tool in sent_whole)
        self.tools: tuple[Tool, ...] = tuple(map(as_tool, listed(tools)))
        self._wire_names = wire_names(tool.full_name for tool in self.tools)
        self._definitions: dict[str, Definition] = {}
        self._by_name: dict[str, Tool] = {}
        for tool in self.tools:
            for name in self.names_of(tool):
                self._register(name, tool)
        for tool in self.tools:
            self._by_name[self.wire_name(tool)] = tool
            for name in _former_names(tool):  # as a stored conversation spells them
                self._by_name.setdefault(legal_name(name), tool)

    def find(self, name: str) -> Tool | None:
        """The tool with exactly this wire name, full name or former name."""
        return self._by_name.get(name)

    def names_of(self, tool: Tool) -> list[str]:
        """The tool's full name, followed by its former names."""
        return [tool.full_name, *sorted(_former_names(tool))]

    def wire_name(self, tool: Tool) -> str:
        """The name sent to providers: legal for all of them, and unique in this catalog."""
        return self._wire_names[tool.full_name]

    def definition(self, tool: Tool) -> Definition:
        """The tool as it is described to a model."""
        name = self.wire_name(tool)
        if name not in self._definitions:
            description = with_name(tool.full_name, tool.description)
            writes = tool.options.effect != "read"
            self._definitions[name] = Definition(name, description, tool.parameters, writes=writes)
        return self._definitions[name]

    def unknown(self, name: str, offered: Sequence[Tool]) -> ToolError:
        """The error for a model that called a tool which is not among those `offered`."""
        names = [self.wire_name(tool) for tool in offered]
        choices = f"The tools are {listing(names)}." if names else "No tools are available."
        return ToolError(f"There is no tool {quote(name)}.{suggestion(name, names)} {choices}")

    def _register(self, name: str, tool: Tool) -> None:
        if name in self._by_name:
            raise UsageError(
                f"Two tools have, or had, the name {name!r}. Give one another name or a namespace: "
                'tool(function, name="...") or tool(function, namespace="...").'
            )
        self._by_name[name] = tool


def listed(tools: Iterable[T]) -> list[T]:
    """The `tools=` argument as a list. Raises `UsageError` for a single tool or a string."""
    if isinstance(tools, str | bytes) or not isinstance(tools, Iterable):
        raise UsageError(
            f"tools= takes a list of functions or tools, not a {type(tools).__name__}. "
            "Write tools=[first, second]."
        )
    return list(tools)


def _former_names(tool: Tool) -> set[str]:
    """Full former names. One without a dot gets the tool's current namespace."""
    prefix = f"{tool.namespace}." if tool.namespace else ""
    names = {name if "." in name else prefix + name for name in tool.options.former_names}
    return names - {tool.full_name}
