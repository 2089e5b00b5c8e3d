"""Play a support run to a scripted model, and save the viewer's page of it for the README."""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from playwright.sync_api import sync_playwright

from callsheet import Agent, ToolError, tool
from callsheet.testing import ScriptedModel, call

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "viewer.png"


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


@tool
def close_ticket(ticket: str, reply: str):
    return "Closed."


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
        run = agent.run("Handle ticket T-81: the customer's order never came", run_id="ticket-T-81")
        time.sleep(4)
        agent.approve(run, run.pending[0].id, by="support")
        agent.resume(run)


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store = str(Path(folder, "runs.db"))
        play(store)
        command = [sys.executable, "-m", "callsheet", "ui", "--store", store, "--json"]
        command += ["--by", "support"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1200, "height": 860})
                page.goto(json.loads(server.stdout.readline())["url"] + "#run?id=ticket-T-81")
                page.wait_for_selector(".request")
                page.screenshot(path=IMAGE, full_page=True)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
