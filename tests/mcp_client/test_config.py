import json
import os
import re

import pytest

from callsheet import UsageError
from callsheet.mcp import MCP
from callsheet.mcp.config import read_servers

URL = "http://127.0.0.1/mcp"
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
        ("{}", "either a command or a url"),
        ('"x"', "must be an object"),
        ('{"command": "x", "args": "-y"}', "must be a list"),
        ('{"command": "${UNSET}"}', "UNSET is not set"),
        ('{"command": "${input:key}"}', "needs an editor"),
        ('{"command": "x", "disabled": "false"}', "true or false"),
        ('{"type": "sse", "url": "http://127.0.0.1"}', "'sse' is not supported"),
        ('{"command": "x", "excludes": ["wipe"]}', "Did you mean 'exclude'"),
        ('{"command": "x", "override": {}}', "Did you mean 'overrides'"),
        ('{"command": "x", "envFile": "none"}', "envFile .* cannot be read"),
        ('{"url": "http://127.0.0.1", "oauth": {"client": "a"}}', "no option 'client'"),
    ],
)
def test_an_unusable_server_is_left_out_with_file_line_and_cause(tmp_path, caplog, entry, cause):
    path = tmp_path / "mcp.json"
    path.write_text('{"mcpServers": {\n"a": {"command": "x"},\n"b": ' + entry + "}}")
    assert [server.name for server in MCP.from_config(path)] == ["a"]
    assert re.search(rf"mcp\.json, line 3: .*{cause}.*left out", caplog.text)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"servers": {\n"a": {"command" "x"}}}', "line 2: not valid JSON"),
        ("a.json", '{"servers": {"a": {},\n"a": {}}}', "line 2: 'a' is given twice"),
        ("a.json", '{"servers": {\n"a": {}}}', "line 2: server 'a'"),
        ("a.json", '{"servers": []}', "expected one object of servers"),
        ("a.json", '{"projects": {"/elsewhere": {"mcpServers": {}}}}', "for this folder"),
        ("a.toml", "[mcp_servers.a]\ncommand = x", "not valid TOML.*line 2"),
        ("a.toml", "model = 'a'\n\n[mcp_servers.a]\nargs = []", "line 3: server 'a'"),
    ],
)
def test_a_file_that_gives_no_server_is_refused(tmp_path, name, text, cause):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=cause):
        MCP.from_config(path)


def read(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return {server.pop("name"): server for server in read_servers(path, dict)}


def test_claude_code_has_servers_for_the_user_and_for_the_project(tmp_path, monkeypatch):
    (inside := tmp_path / "src").mkdir()
    monkeypatch.chdir(inside)
    signed_in = {"clientId": "id", "callbackPort": 8080, "scopes": "read write"}
    project = {"mcpServers": {"a": {"command": "mine"}}, "disabledMcpServers": ["b"]}
    user = {"a": {"command": "x"}, "b": {"command": "x"}, "c": {"url": URL, "oauth": signed_in}}
    projects = {str(tmp_path.resolve()): project, "/other": {"mcpServers": {"d": {"command": "x"}}}}
    servers = read(tmp_path / ".claude.json", {"mcpServers": user, "projects": projects})
    assert list(servers) == ["a", "c"]
    assert servers["a"]["command"] == ["mine"]
    assert servers["c"]["oauth"] == {
        "client_id": "id",
        "redirect_uri": "http://localhost:8080/callback",
        "scopes": ["read", "write"],
    }


def test_cursor_has_command_lines_env_files_and_its_own_oauth_keys(tmp_path):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfA="1 ${B}"\r\n# note\r\nexport B=2\r\n')
    local = {"command": "npx -y 'a b' C:\\x", "envFile": ".env", "env": {"B": 3}}
    remote = {"url": URL, "auth": {"CLIENT_ID": "id", "CLIENT_SECRET": "s"}, "env": {"A": "1"}}
    entries = {"local": local, "remote": remote, "open": {"url": URL}}
    servers = read(path := tmp_path / ".cursor/mcp.json", {"mcpServers": entries})
    assert servers["local"]["command"] == ["npx", "-y", "a b", "C:\\x"]
    assert servers["local"]["env"] == {"A": "1 ${B}", "B": "3"}
    assert servers["remote"]["oauth"] == {"client_id": "id", "client_secret": "s"}
    assert servers["open"]["oauth"] is True
    assert len(MCP.from_config(path)) == 3


def test_vs_code_may_keep_servers_among_its_settings(tmp_path):
    entries = {"a": {"command": "x", "args": ["${workspaceFolderBasename}${/}"]}}
    for settings in ({"mcp": {"servers": entries}}, {"mcp.servers": entries}):
        servers = read(tmp_path / ".vscode/settings.json", {"editor.tabSize": 2, **settings})
        assert servers["a"]["command"] == ["x", tmp_path.name + os.sep]


CODEX = """model = "any"

[mcp_servers.local]
command = "sh"
args = ["-c", "run ${HOME}"]
env_vars = ["KEY", "UNSET"]
enabled_tools = ["get", "put"]
disabled_tools = ["put"]
tool_timeout_sec = 45
startup_timeout_sec = 20

[mcp_servers.local.env]
MODE = "café"

[mcp_servers."the web"]
url = "http://127.0.0.1/mcp"
bearer_token_env_var = "KEY"
http_headers = { Region = "north" }
env_http_headers = { Team = "KEY", Other = "UNSET" }

[mcp_servers.off]
command = "x"
enabled = false
"""


def test_codex_writes_toml_with_keys_of_its_own(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("KEY", "k")
    (path := tmp_path / "config.toml").write_text(CODEX, "utf-8-sig", newline="\r\n")
    local, web = read_servers(path, dict)
    assert local["command"] == ["sh", "-c", "run ${HOME}"]
    assert local["env"] == {"KEY": "k", "MODE": "café"}
    assert (local["include"], local["exclude"]) == (["get", "put"], ["put"])
    assert list(local["overrides"].values()) == [{"timeout": 45}]
    assert web["headers"] == {"Region": "north", "Team": "k", "Authorization": "Bearer k"}
    assert web["oauth"] is False
    assert [server.name for server in MCP.from_config(path)] == ["local", "the web"]
    assert not caplog.text


def test_no_key_that_may_restrict_a_server_is_ignored_in_silence(tmp_path, caplog):
    entry = {"command": "x", "disabledTools": ["wipe"], "autoApprove": [], "sandbox": True}
    assert read(tmp_path / "mcp.json", {"mcpServers": {"a": entry}})["a"]["exclude"] == ["wipe"]
    assert caplog.messages == [f"{tmp_path / 'mcp.json'}, line 1: server 'a': ignored 'sandbox'."]
