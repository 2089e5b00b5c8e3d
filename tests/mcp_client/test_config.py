import json

import pytest

from callsheet import UsageError
from callsheet.mcp import MCP
from callsheet.mcp.config import read_servers

EDITED = """{
  // as an editor allows
  "servers": {
    "café": {"command": "run", "args": ["${workspaceFolder}", 80, "a//b,]",],
             "env": {"K": "${KEY}"}},
    "web": {"type": "http", "url": "${UNSET:-http://127.0.0.1}", "headers": {"K": "${env:KEY}"}},
    "off": {"command": "${UNSET}", "disabled": true}, /* later */
  }
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("KEY", "${not again}")
    (path := tmp_path / "mcp.json").write_text(EDITED, encoding=encoding, newline="\r\n")
    local, web = read_servers(path, dict)
    assert local["command"] == ["run", str(tmp_path.resolve()), "80", "a//b,]"]
    assert local["env"] == web["headers"] == {"K": "${not again}"}
    assert web["url"] == "http://127.0.0.1"
    assert [server.name for server in MCP.from_config(path)] == ["café", "web"]


def test_a_configured_server_runs_under_its_key(tmp_path, stub):
    program, *arguments = stub("ping", "wipe").command
    entry = {"command": program, "args": arguments, "exclude": ["wipe"]}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"net": entry}}))
    with MCP.from_config(path)[0] as server:
        assert [tool.full_name for tool in server.tools()] == ["net.ping"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('{"command" "x"}', "not valid JSON"),
        ("{}", "either a command or a url"),
        ('"x"', "must be an object"),
        ('{"command": "x", "args": "-y"}', "must be a list"),
        ('{"command": "${UNSET}"}', "UNSET is not set"),
        ('{"command": "${input:key}"}', "needs an editor"),
        ('{"command": "x", "disabled": "false"}', "true or false"),
        ('{"type": "sse", "url": "http://127.0.0.1"}', "'sse' is not supported"),
        ('{}, "b": {}', "given twice"),
        ('{"command": "x", "command": "y"}', "'command' is given twice"),
        ('{"command": "x"}, "command": {}', "server 'command'"),
    ],
)
def test_a_fault_is_refused_with_file_line_and_cause(tmp_path, entry, cause):
    path = tmp_path / "mcp.json"
    path.write_text('{"mcpServers": {\n"a": {"command": "x"},\n"b": ' + entry + "}}")
    with pytest.raises(UsageError, match=rf"mcp\.json, line 3: .*{cause}"):
        MCP.from_config(path)
