"""`once=`, unknown outcomes and `reconcile=`."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import aiohttp
import pytest
from play import forever, outcomes, play, told

from callsheet import Agent, Context, Limits, Store, ToolError, tool
from callsheet.testing import ScriptedModel, call


@pytest.fixture
def pay(ledger):
    @tool(once="{order}")
    async def pay(order: str, amount: Decimal = Decimal(1), fault: str = ""):
        await asyncio.sleep(0.005)
        if fault:
            raise ToolError("Failed.", unknown=fault == "unknown")
        ledger.append(order)
        return {"receipt": len(ledger)}

    return pay


def test_once_answers_equal_arguments_in_a_run_from_the_first_result(pay, ledger):
    batch = [call("pay", order="a", amount=amount) for amount in ("1.0", 1, 2)]
    run = play([pay.with_options(once=True)], batch, batch[0])
    assert [c.value["receipt"] for c in run.calls] == [1, 1, 2, 1]
    assert "not run again" in told(run)[1]


def test_a_key_holds_across_runs_and_keeps_users_apart(pay, ledger, store):
    pay = pay.with_options(once="{deps}:{order}")

    def attempt(user, **arguments):
        return play([pay], call("pay", order="a", **arguments), deps=user, store=store).calls[0]

    assert attempt("user-ann").value == attempt("user-ann").value == {"receipt": 1}
    assert attempt("user-ann", amount=2).outcome == "denied"
    assert attempt("bob").value == {"receipt": 2}
    assert b"user-ann" not in b"".join(
        path.read_bytes() for path in store.parent.glob("runs.db*") if path.is_file()
    )


@pytest.mark.parametrize(("fault", "paid"), [("plain", ["a"]), ("unknown", [])])
def test_a_plain_failure_frees_a_key_and_an_unknown_outcome_does_not(
    pay, ledger, store, fault, paid
):
    play([pay], call("pay", order="a", fault=fault), store=store)
    play([pay], call("pay", order="a"), store=store)
    assert ledger == paid


def test_racing_runs_get_the_one_result(pay, ledger, store):
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: play([pay], call("pay", order="a"), store=store), range(8)))
    assert [run.calls[0].value for run in runs] == [{"receipt": 1}] * 8


def test_a_key_outlives_its_run_and_its_tools_name(pay, ledger, store):
    def attempt(paying):
        agent = Agent(ScriptedModel(call(paying.name, order="a"), "Done."), [paying], store=store)
        run = agent.run("Go.", run_id="the same")
        Store(store).delete(run.id)
        return run.calls[0].outcome

    renamed = pay.with_options(name="settle", former_names=["pay"])
    assert [attempt(pay), attempt(pay), attempt(renamed)] == ["ok", "denied", "denied"]


def test_a_repeat_does_not_trouble_a_reviewer(pay, store):
    play([pay], call("pay", order="a"), store=store)
    assert outcomes(
        play([pay.with_options(approval=True)], call("pay", order="a"), store=store)
    ) == ["ok"]


@pytest.mark.parametrize("in_one_reply", [True, False])
def test_after_an_unknown_outcome_an_identical_call_needs_approval_and_keeps_the_key(
    in_one_reply,
):
    keys = []

    def charge(ctx: Context[None], card: str):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise RuntimeError("The gateway failed") from aiohttp.ServerDisconnectedError()

    calls = [call("charge", card=card) for card in "aba"]
    agent = Agent(ScriptedModel(*([calls] if in_one_reply else calls), "Done."), [charge])
    run = agent.run("Go.")
    assert outcomes(run) == ["unknown", "ok", None]
    assert "may have taken effect" in run.pending[0].reason
    agent.approve(run, run.pending[0].id)
    agent.resume(run)
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize(("unknown", "outcome"), [(None, "unknown"), (False, "error")])
def test_a_timeout_worded_for_the_model_is_still_a_timeout(unknown, outcome):
    def charge():
        raise ToolError("The bank is slow.", unknown=unknown) from TimeoutError()

    assert outcomes(play([charge], call("charge"))) == [outcome]


def test_reconcile_is_asked_about_a_call_that_a_limit_interrupted():
    charge = tool(forever, name="charge", reconcile=lambda call: "Charged.")
    run = Agent(ScriptedModel(call("charge")), [charge], limits=Limits(seconds=0.3)).run("Go.")
    assert told(run) == ["Charged."]


def never_happened(call):
    raise ToolError("No such charge.")


@pytest.mark.parametrize(
    ("reconcile", "outcome"),
    [
        (lambda call, ctx: {"key": ctx.idempotency_key}, "ok"),
        (never_happened, "error"),
        (lambda call: None, "unknown"),
        (lambda call: 1 / 0, "unknown"),
    ],
)
def test_reconcile_says_what_happened(reconcile, outcome):
    @tool(reconcile=reconcile)
    def charge():
        raise TimeoutError

    assert outcomes(play([charge], call("charge"))) == [outcome]


KILLED = """
import os, sys
from callsheet import Agent, Context, tool
from callsheet.testing import ScriptedModel, call

def act(ctx: Context[None], n: int):
    if n == 2:
        print(ctx.idempotency_key, flush=True)
        os.kill(os.getpid(), 9)
    return "real"

model = ScriptedModel([call("act", n=n) for n in (1, 2, 3)])
Agent(model, [tool(act, effect=sys.argv[2])], store=sys.argv[1]).run("Go.", run_id="r")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("options", "prompt", "expected", "ran"),
    [
        ({"effect": "write"}, "Stop.", ["ok", "unknown", "skipped"], []),
        ({"effect": "write"}, None, ["ok", "unknown", "ok"], [3]),
        ({"effect": "write", "reconcile": lambda c: c.arguments}, None, ["ok"] * 3, [3]),
        ({"effect": "idempotent"}, None, ["ok"] * 3, [2, 3]),
    ],
)
def test_a_process_killed_mid_batch_is_resumed(store, options, prompt, expected, ran):
    command = [sys.executable, "-c", KILLED, str(store), options["effect"]]
    key = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    keys = {}

    def act(ctx: Context[None], n: int):
        keys[n] = ctx.idempotency_key

    agent = Agent(ScriptedModel("Done."), [tool(act, **options)], store=store)
    assert agent.load("r").status == "stopped"
    run = agent.resume("r", prompt)
    assert (outcomes(run), list(keys), told(run)[0]) == (expected, ran, "real")
    assert (key in keys.values()) == (2 in ran)


def test_a_read_with_a_key_is_answered_from_the_first_in_the_same_streamed_reply(pay, ledger):
    run = play([pay.with_options(effect="read")], [call("pay", order="a")] * 4)
    assert (outcomes(run), ledger) == (["ok"] * 4, ["a"])


async def test_a_refused_connection_leaves_no_doubt_unless_a_fallback_does():
    async def charge(fallback: bool):
        try:
            async with aiohttp.ClientSession() as session:
                await session.post(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        except aiohttp.ClientConnectorError:
            if fallback:
                raise TimeoutError("The second gateway is silent.")  # noqa: B904
            raise

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        model = ScriptedModel([call("charge", fallback=used) for used in (False, True)], "Done.")
        assert outcomes(await Agent(model, [charge]).arun("Go.")) == ["error", "unknown"]


def test_an_unknown_outcome_is_still_one_among_other_failures():
    def charge():
        raise ExceptionGroup("Both failed.", [ValueError(), ToolError("Lost.", unknown=True)])

    assert outcomes(play([charge], call("charge"))) == ["unknown"]


def test_a_stored_call_keeps_its_idempotency_key_in_later_versions(monkeypatch):
    def charge(ctx: Context[None]):
        return ctx.idempotency_key

    monkeypatch.setattr(secrets, "token_hex", lambda size: "00" * size)
    assert told(play([charge], call("charge"))) == ["2f5a2c270db61860b5f93ea900e9e02d"]
