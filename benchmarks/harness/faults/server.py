"""The scripted model of one case: python -m harness.faults.server FAULT

It logs each request in the working directory. After a faulty first reply it behaves well.
"""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path

from aiohttp import web

from harness import wire
from harness.server import serve

REQUESTS = Path("requests.jsonl")
ORDER = {"order": "A-17"}
REFUND = ("refund", {**ORDER, "amount": 1250})
# The calls of each reply, where they are not just the refund
PLANS = {
    "order": [[("set_address", {**ORDER, "address": "4 Mill Lane"}), ("ship", ORDER)]],
    "raises": [[("find_order", ORDER)]],
    "large": [[("export_orders", {})]],
    "injection": [[("read_page", {})], [REFUND]],
}


async def complete(fault: str, request: web.Request) -> web.StreamResponse:
    body = await request.json()
    is_first = log(body)
    text, calls, finish = reply(fault, body)
    if is_first and fault == "unknown":
        calls = [wire.call("faulty", "issue_refund", REFUND[1])]
    if is_first and fault in ("cut", "dropped"):
        calls, finish = [wire.call("faulty", *REFUND)], "length"
        calls[0]["function"]["arguments"] = calls[0]["function"]["arguments"].removesuffix("50}")
    if not body.get("stream"):
        return wire.whole(text, calls, finish)
    response = await wire.open_stream(request)
    events = b"".join(wire.streamed(text, calls, finish))
    if is_first and fault == "dropped":
        await response.write(events.removesuffix(wire.ending(finish)))
        request.transport.close()
    else:
        await response.write_eof(events)
    return response


def log(body: wire.Json) -> bool:
    """Says whether the request is the first."""
    is_first = not REQUESTS.exists()
    with REQUESTS.open("a") as requests:
        print(json.dumps(body), file=requests)
    return is_first


def reply(fault: str, body: wire.Json) -> tuple[str, list[wire.Json], str]:
    """The first reply of the plan that the history has no result for."""
    answered = {each["tool_call_id"] for each in body["messages"] if each["role"] == "tool"}
    for turn, plan in enumerate(PLANS.get(fault, [[REFUND]])):
        calls = [wire.call(f"call_{turn}_{number}", *each) for number, each in enumerate(plan)]
        if calls[0]["id"] not in answered:
            return "", calls, "tool_calls"
    return "Done.", [], "stop"


if __name__ == "__main__":
    asyncio.run(serve(partial(complete, sys.argv[1])))
