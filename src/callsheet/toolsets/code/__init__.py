"""Tools that the model calls from a script."""

from callsheet.toolsets.code.toolset import Code

__all__ = ["Code"]
