"""The Model Context Protocol."""

from callsheet.mcp.client import MCP
from callsheet.mcp.elicitation import Elicitation

__all__ = ["MCP", "Elicitation"]
