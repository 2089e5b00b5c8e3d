from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from contestants import Function, Run

CONFIG = {"recursion_limit": 2000}


def model_at(url: str) -> ChatOpenAI:
    return ChatOpenAI(model="scripted", base_url=url, api_key="unused", use_responses_api=False)


def build(url: str, functions: list[Function]) -> tuple[Run, Run]:
    agent = create_agent(model_at(url), [tool(each, parse_docstring=True) for each in functions])

    async def plain(prompt: str) -> str:
        state = await agent.ainvoke({"messages": [("user", prompt)]}, CONFIG)
        return state["messages"][-1].text

    async def streamed(prompt: str) -> str:
        state, pieces = {"messages": [("user", prompt)]}, []
        async for message, _ in agent.astream(state, CONFIG, stream_mode="messages"):
            if message.type != "tool":
                pieces.append(message.text)
        return "".join(pieces)

    return plain, streamed
