import io
import json
from pathlib import Path

import pytest
from wire import chat_reply

from callsheet.cli.sources import load
from callsheet.testing import ScriptedModel, call

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "support.py")


@pytest.fixture
def support():
    return load(EXAMPLE)


def paid(support):
    with support.ledger() as db:
        return db.execute("SELECT order_id, amount FROM refunds").fetchall()


def refund(order_id, amount):
    return call("refund_order", order_id=order_id, amount=amount)


def test_an_order_is_refunded_once_across_runs(support):
    for order_id, amount in [("A-17", 41), ("A-17", 40), ("A-17", 40), ("A-17", 9), ("a-17", 40)]:
        support.main("Refund it", ScriptedModel(refund(order_id, amount), "Done."))
    assert paid(support) == [("A-17", 40)]


@pytest.mark.parametrize(("answer", "expected"), [("y", [("B-52", 250)]), ("n", [])])
def test_a_large_refund_needs_approval(support, monkeypatch, answer, expected):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    support.main("Refund it", ScriptedModel(refund("B-52", 250), "Done."))
    assert paid(support) == expected


def test_a_ticket_cannot_order_a_refund(support):
    model = ScriptedModel(call("read_ticket", ticket_id="T-2"), refund("C-08", 30))
    with support.support_agent(model) as agent:
        run = agent.run("Read T-2")
    assert '"order_id" and "amount" came from the result of read_ticket' in run.pending[0].reason
    assert paid(support) == []


def test_the_order_that_a_ticket_is_filed_under_needs_no_approval(support):
    model = ScriptedModel(call("read_ticket", ticket_id="T-1"), refund("A-17", 40), "Done.")
    support.main("Deal with T-1.", model)
    assert paid(support) == [("A-17", 40)]


@pytest.mark.parametrize(
    ("step", "outcome", "expected"), [("receipt", "ok", [("A-17", 40)]), ("look_up", "error", [])]
)
def test_a_lost_connection_is_reconciled(support, monkeypatch, step, outcome, expected):
    def drop_once(*_):
        monkeypatch.setattr(support, step, working)
        raise ConnectionResetError

    working = getattr(support, step)
    monkeypatch.setattr(support, step, drop_once)
    with support.support_agent(ScriptedModel(refund("A-17", 40), "Done.")) as agent:
        run = agent.run("Refund it")
    assert (run.calls[0].outcome, paid(support)) == (outcome, expected)


def test_the_command_line_takes_its_tools(cli, support):
    cli.replies(chat_reply(calls=[("c", "refund_order", {"order_id": "B-52", "amount": 250})]))
    run = json.loads(cli.bare("run", "Refund it", "--tools", EXAMPLE, "--json").stdout)["id"]
    cli.bare("approve", run)
    cli.replies(chat_reply("Done."))
    assert cli.bare("resume", run, "--tools", EXAMPLE).returncode == 0
    assert paid(support) == [("B-52", 250)]
