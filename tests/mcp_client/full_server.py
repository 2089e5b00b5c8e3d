"""A server on the official SDK with more than tools. Its argument is the revision to speak."""

import sys

import mcp_types as types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("full", instructions="Look before you book.")
FORM = {
    "type": "object",
    "properties": {"seat": {"type": "string"}, "meal": {"type": "string", "default": "none"}},
    "required": ["seat"],
}


@server.tool(title="Book a seat")
async def book(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.protocol_version < "2026":
        answer = await ctx.session.elicit_form("Which seat?", FORM, ctx.request_id)
    elif ctx.input_responses:
        answer = ctx.input_responses["seat"]
    else:
        form = types.ElicitRequestFormParams(message="Which seat?", requested_schema=FORM)
        return types.InputRequiredResult(input_requests={"seat": types.ElicitRequest(params=form)})
    return f"{answer.action} {answer.content}"


@server.tool()
async def announce(ctx: Context) -> types.CallToolResult:
    await ctx.report_progress(1, 4, "begun")
    if ctx.protocol_version < "2026":
        await ctx.session.send_prompt_list_changed()
    else:
        await ctx.notify_prompts_changed()
    sound = types.AudioContent(data="YWJj", mime_type="audio/wav")
    return types.CallToolResult(content=[sound], structured_content={"n": 1}, is_error=True)


@server.resource("seat://map")
def seat_map() -> str:
    return "1A 1B"


@server.resource("seat://row/{number}")
def row(number: str) -> str:
    return f"row {number}"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[f"{argument.value}da"])


if sys.argv[1] < "2026":
    # Answer the client's first request, its probe for the newer revision, as an older server does.
    probe = types.JSONRPCRequest.model_validate_json(sys.stdin.buffer.raw.readline())
    unknown = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
    print(
        types.JSONRPCError(jsonrpc="2.0", id=probe.id, error=unknown).model_dump_json(), flush=True
    )
server.run()
