from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from contestants import Function, Run

set_tracing_disabled(True)


def model_at(url: str) -> OpenAIChatCompletionsModel:
    return OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=url, api_key="unused"))


def build(url: str, functions: list[Function]) -> tuple[Run, Run]:
    agent = Agent(name="clerk", model=model_at(url), tools=list(map(function_tool, functions)))

    async def plain(prompt: str) -> str:
        return (await Runner.run(agent, prompt, max_turns=1000)).final_output

    async def streamed(prompt: str) -> str:
        result = Runner.run_streamed(agent, prompt, max_turns=1000)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return plain, streamed
