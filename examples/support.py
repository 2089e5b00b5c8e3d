"""A support agent that refunds the made-up orders in support.json, each at most once.

    python examples/support.py "Refund 40 dollars on order A-17."
    callsheet run "Refund 250 dollars on order B-52." --tools examples/support.py

A refund needs approval above 100 dollars. Once the agent has read what a customer wrote, it also
needs approval unless the user named its order, or the ticket is filed under that order.
Refunds go to a ledger in the folder SUPPORT_FOLDER, by default ~/.callsheet-support.
"""

import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from callsheet import Agent, Call, Context, Model, ToolError, tool

DATA = Path(__file__).with_suffix(".json")
APPROVAL_ABOVE = 100


def folder() -> Path:
    path = Path(os.environ.get("SUPPORT_FOLDER") or Path.home() / ".callsheet-support")
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def ledger() -> Iterator[sqlite3.Connection]:
    """Stands for a payment service, which pays once for each idempotency key."""
    with closing(sqlite3.connect(folder() / "ledger.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, order_id, amount)")
        yield db


def look_up(table: str, key: str) -> Any:
    rows = json.loads(DATA.read_bytes())[table]
    if key not in rows:  # exact, or "a-17" and "A-17" would each get a refund
        raise ToolError(f"{key} is not among the {table}: {', '.join(rows)}.", fixable=True)
    return rows[key]


def find_refund(call: Call, ctx: Context[None]) -> str:
    """What became of a refund. After a crash, this tells whether it was paid."""
    with ledger() as db:
        query = "SELECT amount, order_id FROM refunds WHERE key = ?"
        row = db.execute(query, [ctx.idempotency_key]).fetchone()
    if row is None:
        raise ToolError("The refund was not paid. It is safe to try again.")
    return receipt(*row)


def above_limit(call: Call) -> str | None:
    """The reason that a reviewer is given, if the refund needs one."""
    if call.arguments["amount"] > APPROVAL_ABOVE:
        return f"it is above the {APPROVAL_ABOVE} dollar limit"
    return None


def receipt(amount: int, order_id: str) -> str:
    return f"Refunded {amount} dollars on order {order_id}."


@tool(effect="read", resource="order:{order_id}")
def get_order(order_id: str) -> Any:
    """Look up an order's item, price and status.

    Args:
        order_id: The order's id, such as A-17.
    """
    return look_up("orders", order_id)


# The customer writes a ticket's text, but the shop files it under an order.
@tool(effect="read", untrusted=True, origin={"ticket_id": "ticket"}, vouches={"order_id": "order"})
def read_ticket(ticket_id: str) -> Any:
    """Read a support ticket: its order, and what the customer wrote.

    Args:
        ticket_id: The ticket's id, such as T-1.
    """
    return look_up("tickets", ticket_id)


@tool(
    resource="order:{order_id}",
    origin={"order_id": "order"},
    approval=above_limit,
    once="{order_id}",
    reconcile=find_refund,
)
def refund_order(ctx: Context[None], order_id: str, amount: int) -> str:
    """Refund money on an order.

    Args:
        order_id: The order's id, such as A-17.
        amount: The refund in whole dollars.
    """
    paid = look_up("orders", order_id)["paid"]
    if not 0 < amount <= paid:
        raise ToolError(f"The amount must be from 1 to {paid} dollars.", fixable=True)
    with ledger() as db:
        row = [ctx.idempotency_key, order_id, amount]
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", row)
    return receipt(amount, order_id)


def support_agent(model: Model | str) -> Agent:
    return Agent(model, [get_order, read_ticket, refund_order], store=folder() / "runs.db")


def main(prompt: str, model: Model | str = "local") -> None:
    with support_agent(model) as agent:
        run = agent.run(prompt)
        while run.status == "waiting":
            for call in run.pending:
                print(f"{call.name} {call.arguments!a} needs approval: {call.reason}")
                decide = agent.approve if input("Approve? [y/N] ") == "y" else agent.deny
                decide(run, call.id, by="operator")
            run = agent.resume(run)
    for call in run.calls:
        print(f"{call.name!a} {call.arguments!a}: {call.outcome}")
    print(repr(run.text) if run.status == "done" else f"Stopped: {run.reason}")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "Refund 40 dollars on order A-17.")
