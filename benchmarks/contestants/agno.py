from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent

from contestants import Function, Run


def model_at(url: str) -> OpenAIChat:
    return OpenAIChat(id="scripted", base_url=url, api_key="unused")


def build(url: str, functions: list[Function]) -> tuple[Run, Run]:
    agent = Agent(model=model_at(url), tools=functions, telemetry=False)

    async def plain(prompt: str) -> str:
        return (await agent.arun(prompt)).content

    async def streamed(prompt: str) -> str:
        pieces = []
        async for event in agent.arun(prompt, stream=True):
            if isinstance(event, RunContentEvent):
                pieces.append(event.content or "")
        return "".join(pieces)

    return plain, streamed
