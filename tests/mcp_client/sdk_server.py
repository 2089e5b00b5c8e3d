"""A server on the official SDK, which speaks the newest revision of the protocol."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern")


def grown() -> list[int]:
    return [1, 2]


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(grown)
    await ctx.notify_tools_changed()
    return "grew"


server.run()
