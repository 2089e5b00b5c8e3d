import json
import os
import re
import sys

import pytest
from wire import chat_reply, error

NESTED = """
from pathlib import Path
from callsheet import Agent, tool
from callsheet.testing import ScriptedModel, call
from callsheet.tools.toolset import Toolset

@tool(effect="read")
def _count():
    return 3

class _Team(Toolset):
    made = [Agent(ScriptedModel(call("_count"), "Three."), [_count]).as_tool("clerk", "Counts.")]

    async def atools(self):
        return self.made

    async def aclose(self):
        Path("closed").touch()

team = _Team()
"""


def test_a_toolset_is_found_and_closed_and_inner_calls_are_indented(cli, tmp_path):
    (tmp_path / "team.py").write_text(NESTED)
    cli.replies(chat_reply(calls=[("c1", "clerk", {"task": "Count."})]), chat_reply("Done."))

    done = cli.bare("run", "Go", "--tools", "team.py", "--json")

    lines = re.findall(r"\ds ( *[→✓] \w+)", done.stderr)
    assert lines == ["→ clerk", "  → _count", "  ✓ _count", "✓ clerk"]
    assert (tmp_path / "closed").exists()
    run = json.loads(done.stdout)
    assert [call["parent"] for call in run["calls"]] == [None, "c1"]
    shown = cli.bare("show", run["id"]).stdout
    assert re.findall(r":\d\d ( *(?:call|ok)) ", shown) == ["call", "  call", "  ok", "ok"]


def test_a_run_with_only_skills_is_approved_and_resumed(cli, tmp_path):
    (tmp_path / "SKILL.md").write_text("---\nname: menus\ndescription: Menus.\n---\nRun go.py.")
    (tmp_path / "go.py").write_text("print('soup')")
    script = ("c1", "run_skill_script", {"skill": "menus", "path": "go.py"})
    cli.replies(chat_reply(calls=[script]), chat_reply("Done."))

    waiting = cli.bare("run", "Go", "--skills", ".")
    run_id = re.search(r"callsheet resume (\S+) --skills \.", waiting.stderr)[1]
    cli.bare("approve", run_id)

    assert cli.bare("resume", run_id, "--skills", ".").returncode == 0
    assert cli.server.bodies[-1]["messages"][-1]["content"] == "soup"


def test_mcp_servers_come_from_a_file(cli, tmp_path):
    pytest.importorskip("mcp")
    args = ["-m", "callsheet", "serve", "kit.py:echo", "--store", os.environ["CALLSHEET_STORE"]]
    servers = {"mcpServers": {"kit": {"command": sys.executable, "args": args}}}
    (tmp_path / "mcp.json").write_text(json.dumps(servers))
    cli.replies(chat_reply(calls=[("c1", "kit.echo", {"text": "hello"})]), chat_reply("Done."))

    (call,) = json.loads(cli.bare("run", "Go", "--mcp", "mcp.json", "--json").stdout)["calls"]

    assert (call["name"], call["value"]) == ("kit.echo", "hello")


def test_a_compaction_is_shown(cli):
    echoes = [chat_reply(calls=[(f"c{n}", "echo", {"text": f"{n} " * 2000})]) for n in range(4)]
    too_long = error(400, "maximum context length exceeded", code="context_length_exceeded")
    cli.replies(*echoes, too_long, chat_reply("The gist."), chat_reply("Done."))

    done = cli("run", "Go", "--json")

    assert re.search("≡ .*compact", done.stderr)
    assert "The gist." in cli.bare("show", json.loads(done.stdout)["id"]).stdout


def test_serve_refuses_a_port_without_http(cli):
    done = cli.bare("serve", "kit.py", "--port", "0")
    assert done.returncode == 2 and "Add --http" in done.stderr
