from typing import Literal

from callsheet import Agent, Limits, Model, tool
from contestants import Function, Run


def model_at(url: str, protocol: str = "openai-chat") -> Model:
    base_url = url.removesuffix("/v1") if protocol == "anthropic" else url
    return Model(f"{protocol}:scripted", base_url=base_url, api_key="unused")


def build(
    url: str,
    functions: list[Function],
    effect: Literal["read", "write"] = "read",
    store: str | None = None,
    protocol: str = "openai-chat",
) -> tuple[Run, Run]:
    tools = [tool(effect=effect)(function) for function in functions]
    agent = Agent(model_at(url, protocol), tools, limits=Limits(turns=1000), store=store)

    async def plain(prompt: str) -> str:
        return (await agent.arun(prompt)).output

    async def streamed(prompt: str) -> str:
        async for event in agent.astream(prompt):
            last = event
        return last.output

    return plain, streamed
