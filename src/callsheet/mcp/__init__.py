"""The Model Context Protocol."""

from callsheet.mcp.client import MCP

__all__ = ["MCP"]
