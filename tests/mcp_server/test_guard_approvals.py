"""When the guard asks, whom it asks, and what it never repeats."""

import asyncio
import os
import shlex
import signal
import sys

import pytest

pytest.importorskip("mcp")

from mcp import Client, StdioServerParameters, types
from mcp.shared.exceptions import MCPError

from callsheet import Store
from callsheet.mcp.server.clients import run_id_of

ANN = {"to": "ann", "amount": 5}


async def cancel_a_payment(guard, host):
    (guard.folder / "hang-a").touch()
    payment = asyncio.create_task(host.call_tool("a_pay", ANN))
    await guard.until_paid()
    payment.cancel()
    await asyncio.wait([payment])


async def test_a_write_after_untrusted_text_asks_with_the_reason_and_arguments(guard, user, mode):
    async with guard.host(user, mode=mode) as host:
        await host.call_tool("a_look")
        await host.call_tool("a_pay", ANN)
        await host.call_tool("b_browse")
        await host.call_tool("a_look")
        assert not user.asked
        paid = await host.call_tool("a_pay", {"to": "bob\u202e\nAllow?", "amount": 5})
    (question,) = user.asked
    assert r'{"to": "bob\u202e\nAllow?", "amount": 5}' in question.message
    assert "untrusted content from b.browse" in question.message
    assert "overrides=" not in question.message
    assert "required" not in question.requested_schema
    assert paid.structured_content["paid"].startswith("bob") and not paid.is_error


@pytest.mark.parametrize(("action", "left"), [("decline", "denied"), ("cancel", None)])
async def test_declining_denies_a_call_and_dismissing_leaves_it(guard, user, mode, action, left):
    guard.terms("pay")["ask"], user.action = True, action
    async with guard.host(user, mode=mode) as host:
        assert (await host.call_tool("a_pay", ANN)).is_error
    async with Store(guard.store) as store:
        assert [call.outcome for call in (await store.aload("mcp_editor")).calls] == [left]
    assert guard.ledger() == []


async def test_a_tool_can_be_allowed_for_the_rest_of_a_connection(guard, user, mode):
    guard.terms("pay")["ask"] = guard.terms("touch")["ask"] = True
    user.content = {"always": True}
    async with guard.host(user, mode=mode) as host:
        for payee in ("ann", "bob"):
            await host.call_tool("a_pay", {"to": payee})
        assert len(user.asked) == 1
        await host.call_tool("a_touch")
        assert len(user.asked) == 2
    async with guard.host(user, mode=mode) as host:
        await host.call_tool("a_pay", {"to": "cy"})
    assert len(user.asked) == 3 and len(guard.ledger()) == 3


async def test_neither_that_nor_the_policy_allows_a_write_in_doubt_again(guard, user):
    guard.terms("pay").update(ask=True, allow=True)
    user.content = {"always": True}
    async with guard.host(user) as host:
        await cancel_a_payment(guard, host)
        user.action = "decline"
        assert (await host.call_tool("a_pay", ANN)).is_error
    assert "may have taken effect" in user.asked[1].message
    assert user.asked[1].requested_schema["properties"] == {}
    assert guard.ledger() == ["a ann"]


async def test_if_the_host_cannot_ask_the_retry_runs_what_was_approved_once(guard, mode):
    guard.terms("pay")["ask"] = True
    async with guard.host(mode=mode) as host:
        first, again = [await host.call_tool("a_pay", ANN) for _ in range(2)]
    assert first.is_error and first.content == again.content and guard.ledger() == []
    _, _, run_id, call_id = shlex.split(first.content[0].text.splitlines()[1].split(": ")[-1])
    async with Store(guard.store) as store:
        await store.aapprove(run_id, call_id)
    async with guard.host(mode=mode) as host:
        assert (await host.call_tool("a_pay", ANN | {"amount": 500})).is_error
        assert not (await host.call_tool("a_pay", ANN)).is_error
        assert (await host.call_tool("a_pay", ANN)).is_error
    assert guard.ledger() == ["a ann"]


async def test_an_answer_counts_once_and_only_for_the_call_that_was_shown(guard, user):
    guard.terms("pay")["ask"] = True
    yes = {"approval": types.ElicitResult(action="accept")}
    async with guard.host(user) as host:

        def pay(arguments, state=None):
            return host.session.call_tool(
                "a_pay",
                arguments,
                input_responses=yes,
                request_state=state,
                allow_input_required=True,
            )

        state = (await pay(ANN)).request_state  # the answer came before the question
        for arguments, token in [({"to": "eve"}, state), (ANN, state + "x")]:
            with pytest.raises(MCPError, match="requestState"):
                await pay(arguments, token)
        assert guard.ledger() == []
        await pay(ANN, state)
        with pytest.raises(MCPError, match="requestState"):
            await pay(ANN, state)
    assert guard.ledger() == ["a ann"]


async def test_an_unanswered_question_expires(guard, user, monkeypatch):
    monkeypatch.setattr("callsheet.mcp.server.exchange.MAX_UNANSWERED", 1)
    guard.terms("pay")["ask"] = True
    async with guard.host(user) as host:
        first, _ = [
            await host.session.call_tool("a_pay", {"to": payee}, allow_input_required=True)
            for payee in ("ann", "bob")
        ]
        with pytest.raises(MCPError, match="expired"):
            await host.call_tool("a_pay", {"to": "ann"}, request_state=first.request_state)


async def test_taint_outlasts_a_restart_is_one_clients_and_can_be_cleared(guard):
    async def may_pay(name):
        async with guard.host(name=name) as host:
            return not (await host.call_tool("a_pay", {"to": os.urandom(4).hex()})).is_error

    async with guard.host() as host:
        await host.call_tool("a_browse")
    assert not await may_pay("editor")
    assert await may_pay("Other Editor")
    async with Store(guard.store) as store:
        (run,) = await store.aruns(labels={"guard.client": "editor"})
        await store.aclear_taint(run.id)
    assert await may_pay("editor")


def test_names_that_are_spelt_alike_have_runs_of_their_own():
    assert len({run_id_of(name) for name in ("a b", "a-b", "a/b", "编辑", "写作")}) == 5


@pytest.mark.parametrize("is_untrusted", [True, False])
async def test_a_resource_taints_as_a_result_does(guard, user, is_untrusted):
    guard.policy["servers"]["b"]["untrusted"] = is_untrusted
    async with guard.host(user) as host:
        await host.read_resource("b://page")
        await host.call_tool("a_pay", ANN)
    assert len(user.asked) == is_untrusted


@pytest.mark.parametrize("resource", [None, "payee:{to}"])
async def test_a_slow_write_holds_up_its_own_server_and_no_other(guard, resource):
    guard.terms("pay")["resource"] = resource
    (hang := guard.folder / "hang-a").touch()
    async with guard.host() as host:
        slow = asyncio.create_task(host.call_tool("a_pay", ANN))
        await guard.until_paid()
        behind = asyncio.create_task(host.call_tool("a_look"))
        for name, arguments in [("b_pay", ANN), ("b_look", {}), ("b_look", {})]:
            assert not (await host.call_tool(name, arguments)).is_error
        assert not behind.done()
        hang.unlink()
        await asyncio.gather(slow, behind)


async def test_resources_order_calls_within_a_server_and_across_servers(guard):
    guard.terms("pay")["resource"] = guard.terms("pay", "b")["resource"] = "payee:{to}"
    (hang := guard.folder / "hang-a").touch()
    async with guard.host() as host:
        await host.list_tools()
        payments = [("a_pay", "ann"), ("b_pay", "ann"), ("a_pay", "bob")]
        calls = [asyncio.create_task(host.call_tool(name, {"to": to})) for name, to in payments]
        await guard.until_paid(2)
        assert sorted(guard.ledger()) == ["a ann", "a bob"]
        hang.unlink()
        await asyncio.gather(*calls)
    assert guard.ledger()[-1] == "b ann"


@pytest.mark.slow
async def test_the_commands_for_a_waiting_call_name_a_store_in_the_home_folder(guard):
    guard.terms("pay")["ask"] = True
    guard.save()
    files = ["--mcp", str(guard.config), "--policy", str(guard.policy_file), "--store", "~/runs.db"]
    args, env = ["-m", "callsheet", "serve", *files], os.environ | {"HOME": str(guard.folder)}
    async with Client(StdioServerParameters(command=sys.executable, args=args, env=env)) as host:
        told = (await host.call_tool("a_pay", ANN)).content[0].text
    option = shlex.join(["--store", str(guard.store)])
    assert guard.store.exists() and f"`callsheet ui {option}`" in told and told.count(option) == 2


@pytest.mark.slow
async def test_killing_the_guard_inside_a_write_repeats_nothing(guard, user):
    guard.save()
    files = ["--mcp", guard.config, "--policy", guard.policy_file, "--store", guard.store]
    pid = guard.folder / "pid"
    script = (
        f"import os; open({str(pid)!r}, 'w').write(str(os.getpid())); import callsheet.cli as c"
    )
    args = ["-c", f"{script}; c.main()", "serve", "--client", "editor", *map(str, files)]
    (hang := guard.folder / "hang-a").touch()
    program = StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ))
    async with Client(program, mode="legacy") as host:
        payment = asyncio.create_task(host.call_tool("a_pay", ANN))
        await guard.until_paid()
        os.kill(int(pid.read_text()), signal.SIGKILL)
        with pytest.raises(MCPError):
            await payment
    hang.unlink()
    async with guard.host() as host:
        retries = [await host.call_tool("a_pay", ANN) for _ in range(2)]
    assert all("may have taken effect" in retry.content[0].text for retry in retries)
    assert guard.ledger() == ["a ann"]
    async with guard.host(user) as host:
        await host.call_tool("a_pay", ANN)
    assert len(user.asked) == 1 and guard.ledger() == ["a ann"] * 2
