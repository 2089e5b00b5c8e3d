"""Play a support desk's runs to a scripted model, and take pictures of the viewer.

    python scripts/viewer_screenshot.py [FOLDER]

saves the manual's picture and, in FOLDER, every screen in light, in dark and on a narrow page.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from types import SimpleNamespace

from playwright.sync_api import sync_playwright

from callsheet import Agent, Code, Pending, Store, Toolbox, ToolError, tool
from callsheet.journal.opening import storage_behind
from callsheet.runtime.runner import create
from callsheet.testing import ScriptedModel, call

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "viewer.png"
SCREENS = {
    "inbox": "inbox",
    "runs": "runs",
    "search": "runs?text=zx-0&outcome=error",
    "run": "run?id=ticket-T-81",
    "conversation": "run?id=ticket-T-81&view=conversation",
    "crashed": "run?id=ticket-T-77",
    "tools": "tools?period=day",
    "clients": "clients",
}
LOOKS = {"light": ("light", 1200), "dark": ("dark", 1200), "narrow": ("light", 380)}


@tool(effect="read", untrusted=True)
async def read_ticket(ticket: str):
    return await asyncio.sleep(0.35, "My kettle never came. Please refund it.")


@tool(effect="read")
async def get_order(order: str):
    return await asyncio.sleep(0.25, {"total": 240, "parcels": ["ZX-0", "ZX-9"]})


@tool(effect="read")
async def get_customer(customer: str):
    return await asyncio.sleep(0.55, {"orders": 12, "refunds": 0})


@tool(effect="read")
async def track_parcel(parcel: str):
    if parcel == "ZX-0":
        await asyncio.sleep(0.15)
        raise ToolError("The carrier knows no such parcel.")
    return await asyncio.sleep(0.4, "Lost in transit.")


@tool
async def create_refund(order: str, amount: int):
    return await asyncio.sleep(0.5, {"refund": "R-302"})


@tool(approval=True, origin={"ticket": "ticket", "reply": None})
def close_ticket(ticket: str, reply: str):
    """Close a ticket, and mail the reply to its customer.

    Args:
        reply: What the customer reads.
    """
    return "Closed."


@tool
def charge_card(order: str, cents: int):
    os._exit(0)  # as if the process were killed


@tool
def book_courier(order: str):
    raise Pending({"booking": "B-55"}, timeout=3600)


@tool(approval=True)
def grant_credit(customer: str, cents: int, notify: bool = True):
    """Add credit to a customer's account."""


def slow_model(*steps):
    """A scripted model whose replies take as long to stream as a real one's."""
    model = ScriptedModel(*steps)
    script = model._backend.prefix(None, [])

    async def reply(messages, choice, listener):
        whole = await script.reply(messages, choice, lambda _: None)
        await asyncio.sleep(0.2)
        for complete in whole.calls[:-1]:
            await asyncio.sleep(0.22)
            listener(complete)
        return await asyncio.sleep(0.25, whole)

    slow = SimpleNamespace(reply=reply, enforces=script.enforces, converse=lambda: slow)
    model._backend.prefix = lambda *_: slow
    return model


def play(store):
    tracing = [call("track_parcel", parcel="ZX-0"), call("track_parcel", parcel="ZX-9")]
    shipping = Agent(slow_model(tracing, "ZX-9 was lost in transit."), [track_parcel])
    model = slow_model(
        [
            "I will look at the ticket and the order.",
            call("read_ticket", ticket="T-81"),
            call("get_order", order="A-17"),
            call("get_customer", customer="C-4"),
        ],
        ["The order was shipped.", call("shipping", task="Where is order A-17?")],
        ["It is lost, so I will refund it.", call("create_refund", order="A-17", amount=240)],
        [
            "The refund went through.",
            call("close_ticket", ticket="T-81", reply="Sorry! We have refunded $240 in full."),
        ],
    )
    tools = [read_ticket, get_order, get_customer, create_refund, close_ticket]
    with Agent(
        model, [*tools, shipping.as_tool("shipping", "Finds parcels.")], store=store
    ) as agent:
        prompt = "Handle ticket T-81: the customer's order never came"
        run = agent.run(prompt, run_id="ticket-T-81", labels={"tenant": "acme"})
        time.sleep(4)
        agent.approve(run, run.pending[0].id, by="support")
        agent.resume(run)


def play_others(store):
    """One of each thing that needs a person, and two clients of the guard."""

    def run(run_id, prompt, tools, *steps):
        with Agent(ScriptedModel(*steps), tools, store=store) as agent:
            agent.run(prompt, run_id=run_id, labels={"tenant": "acme"})

    run(
        "ticket-T-70",
        "Where is ZX-0?",
        [track_parcel],
        call("track_parcel", parcel="ZX-0"),
        "Lost.",
    )
    run("ticket-T-71", "Look up A-9", [get_order], call("get_order", id="A-9"), "I could not.")
    run("ticket-T-75", "Collect order A-3", [book_courier], call("book_courier", order="A-3"))
    subprocess.run([sys.executable, __file__, "--crash", store], check=True)
    script = 'found = await get_customer("C-4")\nawait grant_credit("C-4", 50 * found["orders"])'
    tools = [Code([get_customer, grant_credit])]
    run("ticket-T-79", "Thank C-4 with 50 cents an order", tools, call("run_code", code=script))

    async def as_client(name, tool_name, **arguments):
        async with Store(store) as opened:
            await create(storage_behind(opened), name, {"guard.client": name})
            toolbox = Toolbox([read_ticket, get_order], store=opened)
            await toolbox.acall(tool_name, arguments, call_id="1", run_id=name)

    asyncio.run(as_client("editor", "get_order", order="A-17"))
    asyncio.run(as_client("desktop", "read_ticket", ticket="T-81"))


def crash(store):
    model = ScriptedModel(call("charge_card", order="A-12", cents=1999))
    Agent(model, [charge_card], store=store).run("Charge for order A-12", run_id="ticket-T-77")


def photograph(browser, address, path, scheme, width):
    page = browser.new_page(viewport={"width": width, "height": 500}, color_scheme=scheme)
    page.goto(address)
    page.wait_for_selector("main .card")
    page.screenshot(path=path, full_page=True)
    page.close()


def main(gallery=None):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store = str(Path(folder, "runs.db"))
        with ThreadPoolExecutor() as pool:  # Playwright's event loop has this thread
            pool.submit(play_others, store).result()
        play(store)
        command = [sys.executable, "-m", "callsheet", "ui", "--store", store, "--json"]
        with subprocess.Popen([*command, "--by", "support"], stdout=subprocess.PIPE) as server:
            try:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                url = json.loads(server.stdout.readline())["url"]
                photograph(browser, f"{url}#{SCREENS['run']}", IMAGE, *LOOKS["light"])
                for screen, look in product(SCREENS, LOOKS) if gallery else ():
                    path = Path(gallery, f"{screen}-{look}.png")
                    photograph(browser, f"{url}#{SCREENS[screen]}", path, *LOOKS[look])
            finally:
                server.terminate()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--crash"]:
        crash(sys.argv[2])
    else:
        main(*sys.argv[1:])
