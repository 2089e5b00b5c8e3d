"""What a person does for an MCP client from the command line."""

import asyncio
import shlex

import pytest

pytest.importorskip("mcp")

from mcp import Client

from callsheet import tool
from callsheet.mcp.server.service import make_server


def test_the_printed_command_approves_a_call_and_taint_can_be_cleared(cli, tmp_path):
    sent, store = [], str(tmp_path / "other store.db")
    tools = [
        tool(lambda: "A page.", name="browse", effect="read", untrusted=True),
        tool(lambda: sent.append("mail"), name="send"),
    ]

    async def call(name):
        server = make_server(tools, store, client="editor", store_option=["--store", store])
        async with Client(server) as host:
            return (await host.call_tool(name)).content[0].text

    asyncio.run(call("browse"))
    command = asyncio.run(call("send")).splitlines()[1].partition("with: callsheet ")[2]
    assert "the same call again" in cli.bare(*shlex.split(command)).stdout and not sent
    asyncio.run(call("send"))
    assert sent == ["mail"]
    assert cli.bare("clear-taint", "mcp_editor", "--store", store).returncode == 0
    asyncio.run(call("send"))
    assert sent == ["mail", "mail"]
