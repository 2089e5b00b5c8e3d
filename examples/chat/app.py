"""A shop's support chat, in which a refund of over 100 dollars waits for a manager.

    python examples/chat/app.py [--model anthropic:claude-sonnet-5-6]

The conversations and the refunds are kept in --folder, so the server can be killed at any time.
"""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from callsheet import Agent, Call, Context, Run, ToolError, tool
from callsheet.web import ChatApp

INSTRUCTIONS = (
    "You are the support assistant of Acme, a furniture shop. Use your tools. Be brief. "
    "When you hear how a refund ended, tell the customer."
)
ORDERS = {
    "A-17": {"customer": "ada", "item": "Desk lamp", "dollars": 40, "status": "delivered"},
    "B-52": {"customer": "ada", "item": "Office chair", "dollars": 250, "status": "delivered"},
}
PEOPLE = {"ada": {"shop": "acme", "customer": "ada"}, "manager": {"shop": "acme"}}


@tool(effect="read", resource="order:{order_id}")
def get_order(ctx: Context[Path], order_id: str) -> dict:
    """Look up an order's item, price and status, by an id such as A-17."""
    order = ORDERS.get(order_id)
    if order is None or order["customer"] != ctx.labels.get("customer"):
        raise ToolError(f"The customer has no order {order_id}.", fixable=True)
    return order


def is_large(call: Call) -> bool:
    return ORDERS.get(call.arguments["order_id"], {}).get("dollars", 0) > 100


@tool(resource="order:{order_id}", approval=is_large, once="{order_id}")
def refund_order(ctx: Context[Path], order_id: str) -> str:
    """Refund an order in full, by an id such as A-17."""
    dollars = get_order(ctx, order_id)["dollars"]
    with closing(sqlite3.connect(ctx.deps)) as ledger, ledger:
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (order_id, dollars)")
        ledger.execute("INSERT INTO refunds VALUES (?, ?)", [order_id, dollars])
    return f"Refunded {dollars} dollars on order {order_id}."


def identify(request: Request) -> dict[str, str] | None:
    """This believes whoever a page says it is. A real shop would check a session here."""
    return PEOPLE.get(request.headers.get("x-demo-user", ""))


def may_decide(request: Request, run: Run, call: Call) -> bool:
    return request.headers["x-demo-user"] == "manager"


def build(model: str, folder: Path) -> Starlette:
    folder.mkdir(parents=True, exist_ok=True)
    tools = [get_order, refund_order]
    agent = Agent(model, tools, instructions=INSTRUCTIONS, store=folder / "runs.db")
    ledger = folder / "ledger.db"
    chat = ChatApp(agent, identify=identify, deps=lambda labels: ledger, may_decide=may_decide)
    pages = StaticFiles(directory=Path(__file__).with_name("pages"), html=True)
    return Starlette(routes=[Mount("/chat", chat), Mount("/", pages)], lifespan=chat.lifespan)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A shop's support chat.")
    parser.add_argument("--model", default="local", help="the embedded model, unless given")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--folder", type=Path, default=Path.home() / ".callsheet-chat")
    options = parser.parse_args()
    app, url = build(options.model, options.folder), f"http://127.0.0.1:{options.port}"
    print(f"The customer: {url}/\nThe manager:  {url}/manager.html", flush=True)
    uvicorn.run(app, port=options.port, log_level="warning", timeout_graceful_shutdown=2)
