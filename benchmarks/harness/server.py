"""The scripted model. It listens on loopback, prints its port, and serves until its input ends."""

import asyncio
import json
import sys
from functools import cache
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler

from harness import messages_wire, wire
from harness.script import ANSWER, TOOLS, Script, receipt

LONG_ARGUMENT_PIECE = 32

# A tool is called directly, or else is deferred until a search has found it.
Route = Literal["direct", "deferred", "found"]

# By the id of a Messages reply: the script, and how many calls had been answered. A client that
# continues a thread names the last reply, and sends only what is new.
threads: dict[str, tuple[Script, int]] = {}


async def complete(request: web.Request) -> web.StreamResponse:
    """Answers a request in Chat Completions."""
    body = json.loads(await request.read())
    script = Script(**json.loads(wire.prompt_of(body)))
    position = position_of(body)
    await asyncio.sleep(script.latency)
    if not body.get("stream"):
        return wire.whole(*reply(script, *position))
    return await stream(request, events(script, *position), script.gap)


async def create_message(request: web.Request) -> web.StreamResponse:
    """Answers a request in Messages."""
    body = json.loads(await request.read())
    if previous := body.get("thread", {}).get("previous_message_id"):
        script, answered = threads[previous]
    elif len(body["tools"]) < TOOLS:
        raise web.HTTPBadRequest(text=f"Tools are missing. Only {len(body['tools'])} came.")
    else:
        prompt = messages_wire.text_of(body["messages"][0]["content"])
        script, answered = Script(**json.loads(prompt)), 0
    answers = messages_wire.results_of(body)
    check(answers, first=answered)
    answered += len(answers)
    await asyncio.sleep(script.latency)
    if not body.get("stream"):
        return messages_wire.whole(message_id(script, answered), *reply(script, answered, "direct"))
    return await stream(request, message_events(script, answered), script.gap)


def position_of(body: wire.Json) -> tuple[int, Route]:
    """How many calls have been answered, and how the next one must reach its tool."""
    results = [each for each in body["messages"] if each["role"] == "tool"]
    answers = [each["content"] for each in results if each["tool_call_id"] != "search"]
    check(answers)
    offered = {each["function"]["name"] for each in body["tools"]}
    if len(offered) >= TOOLS:
        return len(answers), "direct"
    if "search_tools" not in offered:
        raise web.HTTPBadRequest(text=f"Tools are missing. Only these came: {offered}")
    return len(answers), "found" if results else "deferred"


def check(answers: list[str], first: int = 0) -> None:
    for number, answer in enumerate(answers, first):
        if receipt(number) not in answer:
            raise web.HTTPBadRequest(text=f"Result {number} is wrong: {answer[:200]}")


def reply(script: Script, answered: int, route: Route) -> tuple[str, list[wire.Json], str]:
    if answered == script.total_calls:
        return ANSWER, [], "stop"
    if route == "deferred":
        return "", [wire.call("search", "search_tools", {"query": "stock depot 0"})], "tool_calls"
    calls = []
    for number in range(answered, answered + script.calls):
        name, arguments = script.call(number)
        if route == "found":
            name, arguments = "call_tool", {"name": name, "arguments": arguments}
        calls.append(wire.call(f"call_{number}", name, arguments))
    return "", calls, "tool_calls"


@cache
def events(script: Script, answered: int, route: Route) -> list[bytes]:
    options = {"piece": LONG_ARGUMENT_PIECE} if script.padding else {}
    return wire.streamed(*reply(script, answered, route), **options)


@cache
def message_id(script: Script, answered: int) -> str:
    name = f"msg_{len(threads)}"
    threads[name] = script, answered
    return name


@cache
def message_events(script: Script, answered: int) -> list[bytes]:
    return messages_wire.streamed(message_id(script, answered), *reply(script, answered, "direct"))


async def stream(request: web.Request, parts: list[bytes], gap: float) -> web.StreamResponse:
    response = await wire.open_stream(request)
    if gap:
        await pace(response, parts, gap)
    else:
        await response.write_eof(b"".join(parts))
    return response


async def pace(response: web.StreamResponse, parts: list[bytes], gap: float) -> None:
    clock = asyncio.get_running_loop().time
    start = clock()
    for number, part in enumerate(parts):
        await asyncio.sleep(start + number * gap - clock())
        await response.write(part)


async def serve(handler: Handler, *more: web.RouteDef) -> None:
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post("/v1/chat/completions", handler), *more])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(serve(complete, web.post("/v1/messages", create_message)))
