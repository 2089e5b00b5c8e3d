from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    ToolErrorMiddleware,
)
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from contestants.faulted import PROMPT, Case
from contestants.langchain import model_at

THREAD = {"configurable": {"thread_id": "run"}}
REMEDIES = {
    "raises": [ToolErrorMiddleware(lambda error, request: type(error).__name__)],
    "dropped": [ModelRetryMiddleware()],
}


@asynccontextmanager
async def build(case: Case) -> AsyncIterator[CompiledStateGraph]:
    functions, approval = case.functions, HumanInTheLoopMiddleware({"refund": case.needs_approval})
    if case.toolbox:
        from callsheet.adapters.langchain import ToolboxMiddleware

        functions, approval = [], ToolboxMiddleware(case.toolbox)
    middleware = [approval, *REMEDIES.get(case.remedy, [])]
    async with AsyncSqliteSaver.from_conn_string("runs.db") as saver:
        yield create_agent(model_at(case.url), functions, middleware=middleware, checkpointer=saver)


async def start(case: Case) -> bool:
    async with build(case) as agent:
        return await advance(case, agent, {"messages": [("user", PROMPT)]})


async def resume(case: Case) -> bool:
    async with build(case) as agent:
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        return await advance(case, agent, approval if await waits(agent) else None)


async def advance(case: Case, agent: CompiledStateGraph, given: object) -> bool:
    config = {**THREAD, "max_concurrency": 1} if case.remedy == "order" else THREAD
    async for _ in agent.astream(given, config, stream_mode="messages", durability="sync"):
        pass
    return await waits(agent)


async def waits(agent: CompiledStateGraph) -> bool:
    return bool((await agent.aget_state(THREAD)).interrupts)
