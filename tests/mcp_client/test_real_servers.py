import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp_client.stubs import eventually, use

from callsheet import Agent, Image, ToolError
from callsheet.testing import ScriptedModel, call

# server-everything takes a port but no host.
ON_LOOPBACK = """data:text/javascript,import net from "node:net";
const {listen} = net.Server.prototype;
net.Server.prototype.listen = function (port, done) {
  return listen.call(this, port, "127.0.0.1", done);
};"""


def script(name):
    folder = Path(os.environ.get("CALLSHEET_NPM", ""), "node_modules/@modelcontextprotocol")
    if not (folder / name).is_dir():
        pytest.skip(f"CALLSHEET_NPM does not name a folder where npm installed {name}")
    return str(folder / name / "dist/index.js")


@contextmanager
def everything_over_http(port):
    command = ["node", "--import", ON_LOOPBACK, script("server-everything"), "streamableHttp"]
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"listening" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


async def check_everything(server):
    assert await use(server, "echo", message="héllo") == "Echo: héllo"
    assert any(isinstance(part, Image) for part in await use(server, "get-tiny-image"))
    weather = await use(server, "get-structured-content", location="Chicago")
    assert isinstance(weather["temperature"], int)
    seen = []
    slow = "trigger-long-running-operation"
    await use(server, slow, lambda done, _: seen.append(done), duration=0.1, steps=2)
    eventually(lambda: 0.5 in seen)


def test_the_filesystem_server_writes_then_reads_in_order(connect, tmp_path, caplog):
    files = connect(["node", script("server-filesystem"), tmp_path], name="fs", trusted=True)
    note = str(tmp_path / "note.txt")
    calls = [
        call("fs.write_file", path=note, content="tide at 6"),
        call("fs.read_text_file", path=note),
        call("fs.read_text_file", path=f"{note}.missing"),
    ]
    run = Agent(ScriptedModel(calls, "done"), tools=[files]).run("Take a note.")
    assert [made.outcome for made in run.calls] == ["ok", "ok", "error"]
    assert run.calls[1].value == "tide at 6"
    assert "set aside" not in caplog.text


async def test_everything_over_stdio(connect):
    await check_everything(connect(["node", script("server-everything"), "stdio"]))


async def test_everything_over_http_through_a_death_and_a_restart(connect):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = connect(url=f"http://127.0.0.1:{port}/mcp")
    with everything_over_http(port) as process:
        await check_everything(server)
        slow = "trigger-long-running-operation"
        with pytest.raises(ToolError) as raised:
            await use(server, slow, lambda *_: process.kill(), duration=50, steps=500)
        assert raised.value.unknown
    with everything_over_http(port):
        assert await use(server, "echo", message="again") == "Echo: again"
        await server.aclose()
