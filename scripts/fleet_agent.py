"""The agent that the fleet's campaign and benchmark run: a scripted model, and tools with a ledger.

A prompt is JSON: `tools` to call, one a turn, and the `seconds` that each reply and call takes.
FLEET_STORE is the store and FLEET_FOLDER has the ledger. FLEET_EFFECT can misdeclare the writes.
"""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path

from fleet_rig import Ledger

from callsheet import Agent, Context, tool
from callsheet.messages import Reply, ToolCall
from callsheet.testing import Request, ScriptedModel, call

FOLDER = Path(os.environ["FLEET_FOLDER"])
EFFECT = os.environ.get("FLEET_EFFECT", "write")
MOST_TURNS = 100_000

ledger = Ledger(FOLDER)


async def reply(request: Request) -> str | ToolCall:
    plan = json.loads(request.messages[0].text)
    step = sum(isinstance(message, Reply) for message in request.messages)
    ledger.add("asked", plan["run"], step)
    await asyncio.sleep(plan["seconds"])
    if step == len(plan["tools"]):
        return "Done."
    return call(plan["tools"][step], step=step, seconds=plan["seconds"])


@tool(effect=EFFECT)
async def write(ctx: Context[None], step: int, seconds: float) -> str:
    """Add to the ledger."""
    ledger.add("wrote", ctx.run_id, step)
    with suppress(FileNotFoundError):
        # One write takes the trap, and stays open until it is gone.
        sprung = (FOLDER / "trap").rename(FOLDER / "sprung")
        ledger.add("trapped", ctx.run_id, step)
        while sprung.exists():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    await asyncio.sleep(seconds)
    return "Written."


@tool(effect="read")
async def read(step: int, seconds: float) -> str:
    """Return a kilobyte."""
    await asyncio.sleep(seconds)
    return "some text " * 100


agent = Agent(
    ScriptedModel(*[reply] * MOST_TURNS),
    [read, write, write.with_options(name="pay", approval=True)],
    store=os.environ["FLEET_STORE"],
)
