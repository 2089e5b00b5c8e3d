from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from contestants import Function, Run

LIMITS = UsageLimits(request_limit=1000)


def model_at(url: str) -> OpenAIChatModel:
    return OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="unused"))


def build(url: str, functions: list[Function]) -> tuple[Run, Run]:
    agent = Agent(model_at(url), tools=functions)

    async def plain(prompt: str) -> str:
        return (await agent.run(prompt, usage_limits=LIMITS)).output

    async def streamed(prompt: str) -> str:
        async with agent.run_stream_events(prompt, usage_limits=LIMITS) as events:
            async for event in events:
                last = event
        return last.result.output

    return plain, streamed
