"""The application under test: an agent, a sub-agent, scripts, and tools that fail in every way."""

import asyncio
import json
from functools import cache
from typing import Any, NamedTuple

from callsheet import Agent, Call, Context, Hook, Pending, Tool, Toolbox, ToolError, tool
from callsheet.journal.records import Callee
from callsheet.runtime.config import Composite, RunConfig
from callsheet.runtime.nested import ScriptCalls, as_composite
from callsheet.text import JsonObject
from callsheet.toolsets.code.toolset import Code

from .ledger import Attempt, Decision, Outcome
from .model import FORBIDDEN_AMOUNT, UNTRUSTED_TEXT, RandomModel, amount_in, spelled
from .storage import SimulatedStorage
from .world import World, current, here, pause

STORE: Any = SimulatedStorage()

TOOL_SECONDS = 20
RESULT_SECONDS = 300
APPROVAL_SECONDS = 600


async def _reconcile(call: Call, ctx: Context[None]) -> str:
    await pause(0.02)
    world = here()
    if world.chance(0.4):
        world.count("reconcile is busy")
        raise ToolError("Try later.", retry_after=1)
    if receipt := world.ledger.receipt_for(ctx.idempotency_key):
        if not world.chance(0.25):
            return receipt
        world.count("reconcile is too early")
    world.log(f"reconcile says no to {call.id}")
    for attempt in world.ledger.attempts:
        attempt.was_called_absent |= attempt.key == ctx.idempotency_key
    raise ToolError("There is no such request.")


# Each tool's options. All take an item, which is their resource, and an amount.
TOOLS: dict[str, dict[str, Any]] = {
    "look": {"effect": "read"},
    "browse": {"effect": "read", "untrusted": True},
    "tag": {"effect": "idempotent"},
    "pay": {},
    "ship": {"reconcile": _reconcile},
    "refund": {"approval": True, "reconcile": _reconcile},
    "greet": {"once": True, "reconcile": _reconcile},
    "invite": {"once": True, "approval": True},
    "coupon": {"once": "{item}", "reconcile": _reconcile},
    "bonus": {"once": "{item}"},
    "export": {"reconcile": _reconcile},
    "book": {"once": "{item}", "approval": True, "reconcile": _reconcile},
}
_DEFERRED = ("export", "book")


class Application(NamedTuple):
    agent: Agent
    toolbox: Toolbox


def deployed(world: World) -> Application:
    return _build(world.release, world.has_approver, world.has_sandbox)


def note_decision(run_id: str, shown: Call, amount: object) -> Decision:
    """Put it in the ledger that a reviewer approves this amount, or with `None` denies the call."""
    ledger = here().ledger
    allows_repeat = "may have taken effect" in (shown.reason or "")
    ledger.decisions.append(Decision(run_id, shown.id, amount, allows_repeat, ledger.tick()))
    return ledger.decisions[-1]


async def _invoke(name: str, ctx: Context[None], item: str, amount: int) -> str:
    world = here()
    if TOOLS[name].get("effect") == "read":
        await pause(0.05)
        return UNTRUSTED_TEXT if name == "browse" else "a reading"
    ledger = world.ledger
    proposal = ledger.proposals.get(ctx.call_id)
    if proposal is None:
        script = next(call.parent for call in ctx.calls if call.id == ctx.call_id)
        proposal = ledger.proposals[script, name, item]
    what = (ctx.run_id, ctx.call_id, name, item, amount, ctx.idempotency_key, proposal)
    attempt = Attempt(*what, current.get().id, ledger.tick())
    ledger.attempts.append(attempt)
    world.log(f"enters {attempt}, key {attempt.key[:6]}")
    try:
        return await _write(world, attempt)
    finally:
        attempt.left = attempt.left or ledger.tick()


async def _write(world: World, attempt: Attempt) -> str:
    await pause(0.05)
    if world.chance(0.08):
        world.count("tool refuses")
        raise ToolError("The other system refused.")
    await _may_lose_contact(world, "before")
    if attempt.tool in _DEFERRED:
        attempt.is_deferred = attempt.is_open = True
        raise Pending(timeout=RESULT_SECONDS)
    attempt.took_effect = world.ledger.tick()
    world.log(f"takes effect: {attempt}, {attempt.receipt}")
    await pause(0.05)
    await _may_lose_contact(world, "after")
    attempt.has_returned = True
    return attempt.receipt


async def _may_lose_contact(world: World, when: str) -> None:
    if world.chance(0.15):
        world.count(f"tool fails {when} its effect")
        raise ConnectionResetError("The connection was reset.")
    if world.chance(0.02):
        world.count(f"tool hangs {when} its effect")
        await asyncio.sleep(2 * TOOL_SECONDS)


def _tool(name: str, release: int) -> Tool:
    async def in_units(ctx: Context[None], item: str, amount: int) -> str:
        return await _invoke(name, ctx, item, amount)

    async def in_cents(ctx: Context[None], item: str, cents: int) -> str:
        return await _invoke(name, ctx, item, cents // 100)

    options = {"description": name, "resource": "{item}", "timeout": TOOL_SECONDS, **TOOLS[name]}
    if release > 1:
        options |= {"version": 2, "migrate": _to_cents}
    if release > 2:
        options |= {"former_names": [name]}
    present_name, _ = spelled(release, name, "", 0)
    return tool(in_units if release == 1 else in_cents, name=present_name, **options)


def _to_cents(version: int, old: JsonObject) -> JsonObject:
    return {"item": old["item"], "cents": old["amount"] * 100}


def _script_runner(tools: list[Tool]) -> Tool:
    """`run_code` without the sandbox, which would take most of the time."""

    async def run_batches(ctx: Context[None], batches: str, release: int) -> str:
        """Make each batch of calls in turn."""
        inner = ScriptCalls(ctx)
        return str([call.outcome for b in json.loads(batches) for call in await inner.make(b)])

    def callees(given: JsonObject) -> dict[str, Callee]:
        names = [name for batch in json.loads(given["batches"]) for name, _ in batch]
        return {name: Callee(name, min(given["release"], 2)) for name in names}

    composite = Composite(RunConfig(tools, scrub=False), callees)
    return as_composite(tool(run_batches, effect="idempotent"), composite)


def _authorize(call: Call) -> bool:
    return "item" not in call.arguments or amount_in(call.arguments) != FORBIDDEN_AMOUNT


async def _approve(call: Call, ctx: Context[None]) -> bool:
    await pause(0.1)
    is_approved = here().rng.random() < 0.8
    if is_approved:
        note_decision(ctx.run_id, call, amount_in(call.arguments))
    return is_approved


def _witness(call: Call, ctx: Context[None]) -> None:
    world = here()
    told = Outcome(ctx.run_id, call.id, call.outcome, call.value, world.ledger.tick())
    told.reason, told.process = call.reason, current.get().id
    world.ledger.announced.append(told)
    # The runtime reports an error of its own inside a script or a sub-agent as that call's.
    if not isinstance(call.exception, ToolError | ConnectionResetError | TimeoutError | None):
        world.findings.append(f"runtime error: {call.exception!r} in {call.id}")


@cache
def _build(release: int, has_approver: bool, has_sandbox: bool) -> Application:
    plain = _tools(release)
    tools = [*plain, Code(plain) if has_sandbox else _script_runner(plain)]
    tools.append(Agent(RandomModel(), tools, store=STORE).as_tool("delegate", "Hand over a task."))
    shared: Any = {"store": STORE, "authorize": _authorize, "hooks": [Hook(after=_witness)]}
    approver = _approve if has_approver else None
    return Application(
        Agent(RandomModel(), tools, approver=approver, approval_expiry=APPROVAL_SECONDS, **shared),
        Toolbox(tools, approver=_approve, **shared),
    )


@cache
def _tools(release: int) -> list[Tool]:
    return [_tool(name, release) for name in TOOLS]
