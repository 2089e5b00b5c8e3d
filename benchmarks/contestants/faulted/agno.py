from collections.abc import AsyncIterator

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.run.agent import RunErrorEvent
from agno.tools import tool

from contestants.agno import model_at
from contestants.faulted import PROMPT, Case


def build(case: Case) -> Agent:
    model = model_at(case.url)
    if case.remedy == "dropped":
        model.retries = 2
    # No checkpoint="tool-batch": it saves only after the tools end, and loses a streamed pause.
    return Agent(
        model=model,
        tools=[tool(requires_confirmation=case.needs_approval)(each) for each in case.functions],
        db=SqliteDb(db_file="runs.db"),
        session_id="session",
        offload_tool_results=case.remedy == "large",
        telemetry=False,
    )


async def start(case: Case) -> bool:
    agent = build(case)
    if case.remedy == "order":
        return agent.run(PROMPT).is_paused
    return await advance(agent, agent.arun(PROMPT, run_id="run", stream=True))


async def resume(case: Case) -> bool:
    agent = build(case)
    run = await agent.aget_run_output("run")
    for requirement in run.active_requirements:
        requirement.confirm()
    events = agent.acontinue_run(run_id="run", requirements=run.requirements, stream=True)
    return await advance(agent, events)


async def advance(agent: Agent, events: AsyncIterator[object]) -> bool:
    # agno reports a failed run in an event, where the others raise.
    if errors := [event async for event in events if isinstance(event, RunErrorEvent)]:
        raise RuntimeError(errors[0].content)
    return (await agent.aget_run_output("run")).is_paused
