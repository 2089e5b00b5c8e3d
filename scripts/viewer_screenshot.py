"""Play a support run to a scripted model, and save the viewer's page of it for the README."""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from callsheet import Agent, ToolError, tool
from callsheet.testing import ScriptedModel, call

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "viewer.png"


def taking(seconds, name, **options):
    async def act(id: str, amount: int | None = None, note: str | None = None):
        await asyncio.sleep(seconds)
        if id == "ZX-0":
            raise ToolError("The carrier knows no such parcel.")
        return {"id": id}

    return tool(act, name=name, **options)


def model(*steps):
    def thinking(step):
        async def answer(_):
            await asyncio.sleep(0.45)
            return step

        return answer

    return ScriptedModel(*map(thinking, steps))


def play(store):
    tracing = [call("track_parcel", id="ZX-0"), call("track_parcel", id="ZX-9")]
    shipping = Agent(
        model(tracing, "Lost in transit."), [taking(0.3, "track_parcel", effect="read")]
    )
    tools = [
        taking(0.35, "read_ticket", effect="read", untrusted=True),
        taking(0.2, "get_order", effect="read"),
        taking(0.55, "get_customer", effect="read"),
        taking(0.4, "refund"),
        taking(0.2, "close_ticket"),
        shipping.as_tool("shipping", "Finds parcels."),
    ]
    steps = (
        [
            call("read_ticket", id="T-81"),
            call("get_order", id="A-17"),
            call("get_customer", id="C-4"),
        ],
        call("shipping", task="Where is order A-17?"),
        ["The parcel is lost, so I will refund it.", call("refund", id="A-17", amount=240)],
        call("close_ticket", id="T-81", note="Refunded in full."),
    )
    with Agent(model(*steps), tools, store=store) as agent:
        run = agent.run("Handle ticket T-81: the customer's order never came", run_id="ticket-T-81")
        agent.approve(run, run.pending[0].id, by="ops")
        time.sleep(2)
        agent.resume(run)


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store = str(Path(folder, "runs.db"))
        play(store)
        command = [sys.executable, "-m", "callsheet", "ui", "--store", store, "--json"]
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
