"""The tool runner of Anthropic's SDK, which speaks only the Messages protocol."""

from functools import partial

from anthropic import AsyncAnthropic, beta_async_tool

from contestants import Function, Run


def build(url: str, functions: list[Function]) -> tuple[Run, Run]:
    # By default it allows 5 s to connect, which 500 runs at once can exceed on a busy machine.
    client = AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="unused", timeout=600)
    tools = list(map(beta_async_tool, functions))
    start = partial(
        client.beta.messages.tool_runner, model="scripted", max_tokens=1024, tools=tools
    )

    async def plain(prompt: str) -> str:
        message = await start(messages=[{"role": "user", "content": prompt}]).until_done()
        return message.content[0].text

    async def streamed(prompt: str) -> str:
        pieces = []
        async for stream in start(messages=[{"role": "user", "content": prompt}], stream=True):
            pieces += [text async for text in stream.text_stream]
        return "".join(pieces)

    return plain, streamed
