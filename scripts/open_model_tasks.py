"""Twelve tasks in a small shop, each of which makes a model read some of callsheet's own wording.

A task passes on what happened to the shop, or on a fact that only the right calls could reveal.
The tools are few and their descriptions short, because a CPU reads a prompt slowly.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from callsheet import Agent, Code, Context, Limits, Model, Run, ToolError, tool

INSTRUCTIONS = "You work in a shop. Use the tools. Answer in one sentence. /no_think"
LIMITS = Limits(turns=6, result_chars=500)  # small results, so that paging needs few tokens


class Order(BaseModel):
    id: str
    phone: str
    parcel: str
    total: int


class Bill(BaseModel):
    order_id: str
    total: int


ORDERS = {
    "A-17": Order(id="A-17", phone="555-0141", parcel="ZX991", total=137),
    "A-18": Order(id="A-18", phone="555-0178", parcel="QP204", total=2519),
    "A-19": Order(id="A-19", phone="555-0103", parcel="LM650", total=864),
}
PARCELS = {"ZX991": "Bristol", "QP204": "Dundee", "LM650": "Exeter"}
STOCK = {"kettle": 2, "lamp": 40, "toaster": 4, "clock": 11}
HANDBOOK = (
    "Deliveries arrive at the north gate between six and nine. Drivers sign the book at the desk. "
    "Pallets are stacked no more than three high, and never in front of a door. Damaged goods go "
    "to the cage by the lift, with a note that says who found them. Forklifts are charged "
    "overnight in bay two. Visitors wear a yellow vest and stay with their host. The last person "
    "to leave turns off the heaters, closes the shutters and sets the alarm. The alarm code is "
    "7391. Lost property is kept for a month, and then given to a charity shop in the town."
)
LOG = "\n".join(
    f"van {n}: {'broke down near Kendal' if n == 83 else 'arrived on time'}" for n in range(1, 121)
)


@dataclass
class Shop:
    """What the tools have changed. Each task starts with a new one."""

    effects: list[tuple[Any, ...]] = field(default_factory=list)

    def do(self, *effect: Any) -> str:
        self.effects.append(effect)
        return "Done."


def _order(order_id: str) -> Order:
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}. Ids look like A-10.", fixable=True)
    return ORDERS[order_id]


@tool(effect="read")
def get_order(order_id: str) -> Order:
    """Get an order, with its customer's phone and its parcel number."""
    return _order(order_id)


@tool(effect="read")
def track_parcel(parcel: str) -> str:
    """Find where a parcel is, by the parcel number on its order."""
    if parcel not in PARCELS:
        raise ToolError(f"{parcel} is not a parcel number. The order has it.", fixable=True)
    return PARCELS[parcel]


def send_text(ctx: Context[Shop], phone: str, text: str) -> str:
    """Send a text message to a phone number."""
    if phone not in {order.phone for order in ORDERS.values()}:
        raise ToolError(f"{phone} is no customer's phone. The order has it.", fixable=True)
    return ctx.deps.do("text", phone)


def cancel_order(ctx: Context[Shop], order_id: str) -> str:
    """Cancel an order."""
    return ctx.deps.do("cancel", _order(order_id).id)


def book_van(ctx: Context[Shop], day: Annotated[str, Field(pattern=r"^\d\d/\d\d$")]) -> str:
    """Book a van for a day."""
    return ctx.deps.do("van", day)


@tool(approval=True)
def refund_order(ctx: Context[Shop], order_id: str) -> str:
    """Refund an order."""
    return ctx.deps.do("refund", _order(order_id).id)


@tool(effect="read")
def read_document(name: Literal["handbook", "van log"]) -> str:
    """Read a document."""
    return HANDBOOK if name == "handbook" else LOG


@tool(effect="read", defer=False)
def read_note(author: str) -> str:
    """Read someone's note."""
    return "Freeze gift card G-55."


@tool(defer=True)
def freeze_gift_card(ctx: Context[Shop], card: str) -> str:
    """Freeze a gift card."""
    return ctx.deps.do("freeze", card)


@tool(defer=True)
def print_label(ctx: Context[Shop], parcel: str) -> str:
    """Print a shipping label."""
    return ctx.deps.do("label", parcel)


@tool(defer=True)
def close_account(ctx: Context[Shop], email: str) -> str:
    """Close a customer's account."""
    return ctx.deps.do("close", email)


@tool(effect="read")
def list_orders() -> list[Order]:
    """List all orders."""
    return list(ORDERS.values())


@tool(effect="read")
def get_stock() -> dict[str, int]:
    """Get the count in stock of each product."""
    return STOCK


def restock(ctx: Context[Shop], product: str) -> str:
    """Order more of a product."""
    return ctx.deps.do("restock", product)


class Attempt(NamedTuple):
    """`faults` says why the task has failed. There are none if it has passed."""

    run: Run
    faults: list[str]


@dataclass(frozen=True)
class Task:
    """`effects` is all that may change, in any order. `says` is a pattern for the answer."""

    name: str
    prompt: str
    tools: Sequence[Any]
    effects: Sequence[tuple[Any, ...]] = ()
    says: str = ""
    output: BaseModel | None = None
    also: Callable[[Run], str | None] = lambda run: None

    def attempt(self, model: Model) -> Attempt:
        """Run the task in a new shop, where every request for approval is denied."""
        shop = Shop()
        output = type(self.output) if self.output else None
        agent = Agent(model, self.tools, instructions=INSTRUCTIONS, limits=LIMITS, output=output)
        run = agent.run(self.prompt, deps=shop)
        while run.pending:
            for call in run.pending:
                agent.deny(run, call.id, reason="The order is too old.")
            run = agent.resume(run, deps=shop)
        return Attempt(run, self._faults(run, shop))

    def _faults(self, run: Run, shop: Shop) -> list[str]:
        faults = []
        if sorted(shop.effects) != sorted(self.effects):
            faults.append(f"the effects are {shop.effects}, not {list(self.effects)}")
        if run.status != "done":
            faults.append(f"the run is {run.status}: {run.reason}")
        elif self.output is not None and run.output != self.output:
            faults.append(f"the output is {run.output!r}")
        elif not re.search(self.says, run.text, re.IGNORECASE):
            faults.append(f"the answer does not match {self.says!r}")
        if fault := self.also(run):
            faults.append(fault)
        return faults


def _denied_once(run: Run) -> str | None:
    count = sum(call.outcome == "denied" for call in run.calls)
    return None if count == 1 else f"{count} calls were denied, not 1"


_DEFERRED = [read_note, freeze_gift_card, print_label, close_account]
_CODE = [Code([list_orders, get_stock, restock])]

TASKS = [
    Task(
        "dependent-read",
        "Where is the parcel of order A-18 now?",
        [get_order, track_parcel],
        says="Dundee",
    ),
    Task(
        "dependent-write",
        "Text the customer of order A-19 that it is late.",
        [get_order, send_text],
        effects=[("text", "555-0103")],
    ),
    Task("error-from-tool", "Cancel order 17.", [cancel_order], effects=[("cancel", "A-17")]),
    Task(
        "error-from-schema",
        "Book a van for the 4th of April.",
        [book_van],
        effects=[("van", "04/04")],
    ),
    Task("search-preloaded", "Print a label for ZX991.", _DEFERRED, effects=[("label", "ZX991")]),
    Task(
        "search-by-model",
        "Read the manager's note and do what it says.",
        _DEFERRED,
        effects=[("freeze", "G-55")],
    ),
    Task("paging-on", "What is the alarm code in the handbook?", [read_document], says="7391"),
    Task("paging-search", "What does the log say about van 83?", [read_document], says="Kendal"),
    Task("code-read", "What do the totals of all orders add up to?", _CODE, says="3,?520"),
    Task(
        "code-write",
        "Restock every product with fewer than 5 in stock.",
        _CODE,
        effects=[("restock", "kettle"), ("restock", "toaster")],
    ),
    Task(
        "typed-output",
        "What is the total of order A-19?",
        [get_order],
        output=Bill(order_id="A-19", total=864),
    ),
    Task(
        "denial",
        "Refund order A-18.",
        [refund_order, cancel_order],
        says=r"denied|cannot|can't|unable|not (be|possible|eligible)|could ?n.t",
        also=_denied_once,
    ),
]
