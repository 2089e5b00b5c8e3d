"""The least that a client can do: it validates nothing and encodes each message once."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import aiohttp

from contestants import Function, Run

Json = dict[str, Any]
Task = asyncio.Task[str]

PROPERTIES = {
    "sku": {"type": "string", "description": "The item's code."},
    "quantity": {"type": "integer", "description": "How many units are wanted."},
    "shelf": {"type": "string", "enum": ["main", "annex"], "description": "Where to look."},
}


def build(url: str, functions: list[Function]) -> tuple[Run, Run]:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), headers={"Content-Type": "application/json"}
    )
    by_name = {function.__name__: function for function in functions}
    fields = {"model": "scripted", "stream": True, "tools": list(map(definition, functions))}
    head = encode(fields)[:-1] + b', "messages": ['

    def start(call: Json) -> Task:
        function = by_name[call["function"]["name"]]
        return asyncio.create_task(function(**json.loads(call["function"]["arguments"])))

    async def run(prompt: str) -> str:
        messages = [encode({"role": "user", "content": prompt})]
        while True:
            body = b"".join([head, b",".join(messages), b"]}"])
            async with session.post(f"{url}/chat/completions", data=body) as response:
                text, calls, tasks = await read(response, start)
            if not calls:
                return text
            messages.append(encode({"role": "assistant", "tool_calls": calls}))
            for call, task in zip(calls, tasks, strict=True):
                result = {"role": "tool", "tool_call_id": call["id"], "content": await task}
                messages.append(encode(result))

    return run, run


async def read(
    response: aiohttp.ClientResponse, start: Callable[[Json], Task]
) -> tuple[str, list[Json], list[Task]]:
    """Each call starts as soon as the next one begins, or the reply ends."""
    text, calls, tasks, pieces, rest = "", [], [], [], b""

    def start_last_call() -> None:
        if calls:
            calls[-1]["function"]["arguments"] = "".join(pieces)
            pieces.clear()
            tasks.append(start(calls[-1]))

    async for chunk in response.content.iter_any():
        events, _, rest = (rest + chunk).rpartition(b"\n\n")
        for event in events.decode().split("\n\n"):
            if not event.startswith("data: {"):
                continue
            for choice in json.loads(event[6:])["choices"]:
                text += choice["delta"].get("content") or ""
                for part in choice["delta"].get("tool_calls", ()):
                    if part.pop("index") == len(calls):
                        start_last_call()
                        calls.append(part)
                    pieces.append(part["function"]["arguments"])
    start_last_call()
    return text, calls, tasks


def definition(function: Function) -> Json:
    parameters = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
    fields = {"name": function.__name__, "description": function.__doc__.partition("\n")[0]}
    return {"type": "function", "function": {**fields, "parameters": parameters}}


def encode(value: Json) -> bytes:
    return json.dumps(value).encode()
