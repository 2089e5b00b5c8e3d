"""LangChain's agent, which is a LangGraph graph, with the SQLite checkpointer."""

from uuid import uuid4

import aiosqlite
from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Durability

from contestants import Function, Run
from contestants.langchain import CONFIG, model_at


def build(
    url: str, functions: list[Function], store: str, durability: Durability
) -> tuple[Run, Run]:
    tools = [tool(each, parse_docstring=True) for each in functions]
    saver = AsyncSqliteSaver(aiosqlite.connect(store))
    agent = create_agent(model_at(url), tools, checkpointer=saver)

    def new_thread(prompt: str) -> dict[str, object]:
        config = {**CONFIG, "configurable": {"thread_id": str(uuid4())}}
        state = {"messages": [("user", prompt)]}
        return {"input": state, "config": config, "durability": durability}

    async def plain(prompt: str) -> str:
        state = await agent.ainvoke(**new_thread(prompt))
        return state["messages"][-1].text

    async def streamed(prompt: str) -> str:
        pieces = []
        async for message, _ in agent.astream(**new_thread(prompt), stream_mode="messages"):
            if message.type != "tool":
                pieces.append(message.text)
        return "".join(pieces)

    return plain, streamed
