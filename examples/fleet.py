"""A refund on a fleet. Set CALLSHEET_STORE, TEMPORAL_ADDRESS and CALLSHEET_MODEL, then:

callsheet worker examples/fleet.py:agent --deps examples/fleet.py:find_user --queue refunds
python examples/fleet.py "Refund order A-17."
"""

import os
import sys
from dataclasses import dataclass

from callsheet import Agent, Context, tool
from callsheet.fleet import Fleet

ORDERS = {"u1": ["A-17"], "u2": ["B-52"]}


@dataclass
class User:
    id: str
    orders: list[str]


def find_user(user_id: str) -> User:
    """The worker calls this with the submitted JSON, each time it takes a run up."""
    return User(user_id, ORDERS[user_id])


@tool(approval=True, authorize=lambda call, ctx: call.arguments["order"] in ctx.deps.orders)
def refund(ctx: Context[User], order: str) -> str:
    """Refund a made-up order."""
    return f"Refunded {order} to {ctx.deps.id}."


agent = Agent(os.environ["CALLSHEET_MODEL"], [refund], store=os.environ["CALLSHEET_STORE"])

if __name__ == "__main__":
    fleet = Fleet(agent, queue="refunds")
    run = fleet.result(fleet.submit(sys.argv[1], deps="u1"))
    while run.status == "waiting":
        for call in run.pending:
            print(f"Approving {call.name}({call.arguments})")
            agent.approve(run, call.id, by="example")  # or `callsheet approve`, or the viewer
        run = fleet.result(run.id)
    print(run.output)
