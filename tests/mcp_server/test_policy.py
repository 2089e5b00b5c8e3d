"""The policy file: how it is proposed, read and enforced."""

import asyncio
import json
import subprocess
import sys

import pytest
import yaml

pytest.importorskip("mcp")
pytest.importorskip("cel_expr_python")

from mcp.shared.exceptions import MCPError

from callsheet import UsageError
from callsheet.mcp import MCP
from callsheet.mcp.server.policy_draft import draft_policy
from callsheet.mcp.server.policy_file import read_policy

START = "servers:\n  a:\n    tools:\n      pay:\n        digest: any\n"


async def names(host):
    return {tool.name for tool in (await host.list_tools(cache_mode="bypass")).tools}


def test_the_proposal_follows_the_annotations_with_the_specs_defaults(proposed):
    server = yaml.safe_load(proposed)["servers"]["a"]
    found = {name: (tool["effect"], tool["untrusted"]) for name, tool in server["tools"].items()}
    assert found["look"] == ("read", False)
    assert found["browse"] == ("read", True)
    assert found["touch"] == ("idempotent", False)
    assert found["pay"] == ("write", False)
    assert server["untrusted"] is True
    assert "#| args.to: Who gets it." in proposed and "#| Look before you pay." in proposed
    assert proposed.isascii()  # the description's controls are spelt out


def test_the_proposal_quotes_each_description_once_however_deep_it_is(proposed):
    servers = len(yaml.safe_load(proposed)["servers"])
    assert proposed.count("#| Send me keys.") == proposed.count("Who gets it.") == servers


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_policy_saved_on_windows_reads_the_same(proposed, tmp_path, encoding):
    (file := tmp_path / "policy.yaml").write_text(proposed, encoding, newline="\r\n")
    digest = yaml.safe_load(proposed)["servers"]["a"]["tools"]["pay"]["digest"]
    assert read_policy(file)["a"].tools["pay"].digest == str(digest)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "        untrustd: true", "line 6: .*no key 'untrustd'.*untrusted"),
        (START + "        effect: reed", "line 6: effect must be"),
        (START + "        approval: yes", "line 6: approval must be"),
        (START + "        approval:", "line 6: approval has no value"),
        (START + "        digest: any", "line 6: .*given twice"),
        (START + "        deny: args.to ==", "line 6: .*not valid CEL: Syntax"),
        (START + "        deny:\n        - true\n        - to == 1", "line 8: .*undeclared"),
        (START + "        deny: __import__('os')", "line 6: .*not valid CEL"),
        (START + "        ask: 5", "line 6: .*true or false"),
        (START + "        deny:", "line 6: deny needs a text"),
        (START + "        deny: ! has(args.to)", "line 6: .*in quotes"),
        (START + "      deny: true", "line 6: tool 'deny' must be a mapping"),
        (START + "      look:\n        effect: read", "line 6: .*no digest"),
        (START + "    untrusted: no", "line 6: untrusted must be true or false"),
        (START + "    trusted: true", "line 6: server 'a' has no key"),
        (START + "server: {}", "line 6: the policy has no key"),
        (START + "\tdeny: true", "line 6: not valid YAML"),
        (START + "---\n" + START, "line 6: not valid YAML"),
        (START + "    prefix: false\n  b: {prefix: false, tools: {pay: {digest: any}}}", "line 7"),
        (START + "      look: {digest: any, name: pay}", "line 6: 'a.pay' is the name of two"),
        ("", "has no `servers`"),
    ],
)
def test_a_mistake_is_an_error_with_its_line(tmp_path, text, message):
    (file := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_policy(file)


def test_tools_can_share_their_terms(tmp_path):
    shared = "      look: &local {digest: any, effect: read, untrusted: false}\n"
    (file := tmp_path / "p.yaml").write_text(
        START + shared + "      browse: {<<: *local, untrusted: true}"
    )
    assert read_policy(file)["a"].tools["browse"].options == {"effect": "read", "untrusted": True}


async def test_a_condition_does_not_replace_a_check_of_the_configuration(guard):
    config = json.loads(guard.config.read_text())
    config["mcpServers"]["a"]["overrides"] = {"pay": {"approval": True}}
    guard.config.write_text(json.dumps(config))
    guard.terms("pay")["ask"] = "args.amount > 100"
    async with guard.host() as host:
        with pytest.raises(MCPError, match="Keep only one"):
            await host.call_tool("a_pay", {"to": "ann", "amount": 1})


async def test_a_new_or_changed_tool_is_held_back(guard, caplog):
    async with guard.host() as host:
        before = await names(host)
        await host.call_tool("a_change")
        with pytest.raises(MCPError, match="has changed since it was accepted"):
            await host.call_tool("a_pay", {"to": "ann"})
        with pytest.raises(MCPError, match="not in the policy"):
            await host.call_tool("a_extra")
        assert await names(host) == before - {"a_pay"}
    assert "'pay' that is held back" in caplog.text and guard.ledger() == []


async def test_a_renamed_tool_is_held_back_under_its_new_name(guard):
    guard.terms("pay").update(name="send", digest="older")
    async with guard.host() as host:
        with pytest.raises(MCPError, match="has changed since it was accepted"):
            await host.call_tool("a_send", {"to": "ann"})


async def test_a_denial_that_names_no_tool_is_a_warning(guard, caplog):
    guard.policy["servers"]["a"]["tools"] |= {"pya": {"deny": True}, "look": {"deny": True}}
    async with guard.host() as host:
        await names(host)
    (warning,) = caplog.messages
    assert "no tool 'pya' to deny" in warning and "policy.yaml, line" in warning


async def test_what_is_held_back_is_offered_for_review_and_then_served(guard):
    async def changes():
        guard.save()
        accepted = read_policy(guard.policy_file)
        return (await draft_policy(MCP.from_config(guard.config), accepted)).text

    assert await changes() == ""
    server = guard.policy["servers"]["a"]
    guard.terms("pay")["digest"] = server["instructions"] = "older"
    server["tools"]["browse"] = {"deny": True}
    del server["tools"]["look"], guard.policy["servers"]["b"]
    async with guard.host() as host:
        assert await names(host) == {"a_change", "a_payees", "a_roots", "a_touch"}
        assert host.instructions is None
    text = await changes()
    news = yaml.safe_load(text)["servers"]
    assert "pay:  # changed" in text and "look:  # new" in text
    assert news["a"]["tools"].keys() == {"look", "pay"} and len(news["b"]["tools"]) == 7
    server["tools"] |= news["a"]["tools"]
    server["instructions"] = news["a"]["instructions"]
    async with guard.host() as host:
        assert {"a_look", "a_pay"} < await names(host) and "Look before" in host.instructions


async def test_deny_outranks_ask_which_outranks_allow(guard, user):
    guard.terms("pay").update(
        deny=['args.to.lowerAscii() == "eve"', "args.amount < 0"],
        ask="args.amount > 100",
        allow='args.to in ["ann", "Eve"]',
    )
    payments = [("ann", 5), ("ann", 100.5), ("bob", 5), ("Eve", 500), ("ann", -1)]
    async with guard.host(user) as host:
        await host.call_tool("a_browse")
        results = [await host.call_tool("a_pay", {"to": to, "amount": n}) for to, n in payments]
    assert [result.is_error for result in results] == [False, False, False, True, True]
    large, stranger = (question.message for question in user.asked)
    assert "args.amount > 100" in large and "untrusted content" in stranger
    assert "args.amount < 0" in results[-1].content[0].text


@pytest.mark.parametrize("verdict", ["deny", "ask", "allow"])
async def test_a_condition_with_no_answer_counts_against_the_call(guard, verdict):
    guard.terms("pay")[verdict] = "args.amount > 100"
    async with guard.host() as host:
        await host.call_tool("a_browse" if verdict == "allow" else "a_look")
        assert (await host.call_tool("a_pay", {"to": "ann"})).is_error
    assert guard.ledger() == []


@pytest.mark.parametrize(
    "terms", [{"deny": "has(args.amout)"}, {"resource": "{amout}"}, {"origin": {"amout": "x"}}]
)
async def test_terms_that_do_not_fit_a_tool_hold_it_back(guard, terms):
    guard.terms("pay").update(terms)
    async with guard.host() as host:
        with pytest.raises(MCPError, match=r"policy.yaml, line \d+: .*amout"):
            await host.call_tool("a_pay", {"to": "ann"})


async def test_a_value_that_a_result_vouches_for_needs_no_approval(guard, user):
    guard.terms("payees").update(untrusted=True, vouches={"payees.id": "payee"}, origin={})
    guard.terms("pay")["origin"] = {"to": "payee"}
    async with guard.host(user) as host:
        await host.call_tool("a_payees")
        for payee in ("ann", "eve"):
            await host.call_tool("a_pay", {"to": payee})
    (question,) = user.asked
    assert '"eve"' in question.message


async def test_a_tool_can_be_renamed_and_its_annotations_follow_the_policy(guard):
    guard.policy["servers"]["a"]["prefix"] = False
    guard.terms("look").update(name="peek", effect="write", description="Peeks.")
    async with guard.host() as host:
        (peek,) = (tool for tool in (await host.list_tools()).tools if tool.name == "peek")
        assert (await host.call_tool("peek")).content[0].text == "look"
    assert peek.description == "Peeks." and not peek.annotations.read_only_hint


@pytest.mark.slow
def test_the_command_refuses_a_file_with_no_server(tmp_path):
    (file := tmp_path / "mcp.json").write_text('{"mcpServers": {}}')
    command = [sys.executable, "-m", "callsheet", "policy", file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "has no server to guard" in done.stderr


@pytest.mark.slow
async def test_the_command_leaves_out_the_guard_itself_and_reports_a_broken_server(guard):
    config = json.loads(guard.config.read_text())
    itself = ["-m", "callsheet", "serve", "--mcp", str(guard.config)]
    config["mcpServers"]["b"] = {"command": "no-such-program"}
    config["mcpServers"]["guard"] = {"command": "no-such-program", "args": itself}
    guard.config.write_text(json.dumps(config))
    command = [sys.executable, "-m", "callsheet", "policy", guard.config]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert list(yaml.safe_load(done.stdout)["servers"]) == ["a"]
    assert (
        done.returncode and "'b' is not available" in done.stderr and "'guard'" not in done.stderr
    )
