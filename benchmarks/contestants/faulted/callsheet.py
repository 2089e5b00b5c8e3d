from typing import Any

from callsheet import Agent, Run, tool
from contestants.callsheet import model_at
from contestants.faulted import PROMPT, Case


def build(case: Case, **refund_options: Any) -> Agent:
    options = {"refund": {"approval": case.needs_approval, **refund_options}}
    if case.remedy == "injection":
        options["read_page"] = {"effect": "read", "untrusted": True}
    tools = [tool(each, **options.get(each.__name__, {})) for each in case.functions]
    return Agent(model_at(case.url), tools, store="runs.db")


def to_cents(version: int, old: dict[str, Any]) -> dict[str, Any]:
    return {"order": old["order"], "cents": old["amount"] * 100}


async def start(case: Case) -> bool:
    return waits(await build(case).arun(PROMPT, run_id="run"))


async def resume(case: Case) -> bool:
    agent = build(case, version=2, migrate=to_cents) if case.remedy == "schema" else build(case)
    for call in (await agent.aload("run")).pending:
        await agent.aapprove("run", call.id)
    return waits(await agent.aresume("run"))


def waits(run: Run) -> bool:
    return run.status == "waiting"
