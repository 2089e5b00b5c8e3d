from typing import Any

from callsheet import Agent, Run, Tool, Toolbox, tool
from contestants.callsheet import model_at
from contestants.faulted import PROMPT, Case


def tools(case: Case, *, is_resumed: bool) -> list[Tool]:
    options: dict[str, Any] = {"refund": {"approval": case.needs_approval}}
    if case.remedy == "injection":
        options["read_page"] = {"effect": "read", "untrusted": True}
    if case.remedy == "schema" and is_resumed:
        options["refund"] |= {"version": 2, "migrate": to_cents}
    return [tool(each, **options.get(each.__name__, {})) for each in case.functions]


def build(case: Case, *, is_resumed: bool = False) -> Agent:
    return Agent(model_at(case.url), tools(case, is_resumed=is_resumed), store="runs.db")


def toolbox(case: Case, *, is_resumed: bool) -> Toolbox:
    return Toolbox(tools(case, is_resumed=is_resumed), store="calls.db")


def to_cents(version: int, old: dict[str, Any]) -> dict[str, Any]:
    return {"order": old["order"], "cents": old["amount"] * 100}


async def start(case: Case) -> bool:
    return waits(await build(case).arun(PROMPT, run_id="run"))


async def resume(case: Case) -> bool:
    agent = build(case, is_resumed=True)
    for call in (await agent.aload("run")).pending:
        await agent.aapprove("run", call.id)
    return waits(await agent.aresume("run"))


def waits(run: Run) -> bool:
    return run.status == "waiting"
