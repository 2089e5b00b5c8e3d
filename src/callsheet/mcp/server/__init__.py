"""Tools published as an MCP server. Importing this needs the `mcp` extra."""
