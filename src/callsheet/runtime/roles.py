"""The tools that the runtime makes itself."""

from callsheet.tools.tool import P, R, Tool
from callsheet.tools.toolset import Inventory

_BUILTIN = object()


def builtin(own: Tool[P, R]) -> Tool[P, R]:
    """Mark a tool of ours that acts only on its run, so that no hook or check is asked about it."""
    own.invoker.role = _BUILTIN
    return own


def is_builtin(tool: Tool) -> bool:
    return tool.invoker.role is _BUILTIN


def inner_of(tool: Tool) -> Inventory | None:
    role = tool.invoker.role
    return role if isinstance(role, Inventory) else None
