"""Goes past each limit under a memory cap, and prints what is said. `test_limits.py` runs it."""

import json
import logging
import resource
import zlib
from dataclasses import replace

from play import play, told
from wire import Response, Server, anthropic_reply, chat_reply

from callsheet import Agent, Image, ProviderError, Tool, Toolbox, UsageError, tool
from callsheet.testing import call

CAP_BYTES = 2**30
MIB = 2**20


@tool(effect="read")
async def echo(value: object = None):
    return "ran"


def nested(levels):
    return '{"value":' * levels + "1" + "}" * levels


def shared(leaf, levels):
    """Small in memory, and a thousand times larger for each level when written out."""
    return leaf if levels == 0 else [shared(leaf, levels - 1)] * 1000


def cyclic():
    value = {}
    value["properties"] = value
    return value


def ask(response, protocol="openai-chat", tools=(echo,)):
    with Server(response, chat_reply("Done.")) as server:
        try:
            return told(Agent(server.model(protocol), tools).run("Go."))[-1]
        except ProviderError as error:
            return f"{error.kind}: {error}"


def flood(start, piece, content_type="text/event-stream"):
    """A reply of 2 GiB."""
    return ask(Response([start, *[piece * (MIB // len(piece))] * 2048], content_type=content_type))


def compressed():
    packer = zlib.compressobj()
    start, piece = (packer.compress(b"x" * MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return ask(replace(Response([start + piece * 2048]), headers={"Content-Encoding": "deflate"}))


def deep_reply(levels):
    body = f'{{"choices":[{{"message":{{"content":"Hi","more":{nested(levels)}}}}}]}}'
    return ask(Response([body.encode()], content_type="application/json"))


def calls(count, **options):
    return chat_reply(calls=[(f"c{n}", "echo", {}) for n in range(count)], **options)


def argument(text):
    return ask(chat_reply(calls=[("c", "echo", text)], stream=False))


def schema(parameters):
    huge = Tool.from_schema(name="huge", parameters=parameters, handler=lambda _: "ran")
    return ask(chat_reply(calls=[("c", "huge", {})]), tools=[huge])


def result(value):
    return told(play([tool(lambda: value, name="get")], call("get")))[0]


def own_loop(arguments):
    response = json.loads(anthropic_reply(calls=[("c", "echo", {})], stream=False).body)
    response["content"][0]["input"] = arguments
    try:
        return Toolbox([echo]).execute("anthropic", response)
    except UsageError as error:
        return error


TEXT_EVENT = b'data: {"choices":[{"delta":{"content":"%s"}}]}\n\n' % (b"x" * 1000)
TOO_LONG = "bad_reply: .* over the limit of 64 MiB"
TOO_DEEP = "bad_reply: .* over the limit of 200 levels"
TOO_MANY = "bad_reply: .* over the limit of 10,000 calls"
CASES = {
    "endless text": (lambda: flood(b"", TEXT_EVENT), TOO_LONG),
    "endless line": (lambda: flood(b"data: ", b"x"), TOO_LONG),
    "endless body": (lambda: flood(b'{"a":"', b"x", "application/json"), TOO_LONG),
    "compressed reply": (compressed, TOO_LONG),
    "deep reply": (lambda: deep_reply(300), TOO_DEEP),
    "bottomless reply": (lambda: deep_reply(10**6), TOO_DEEP),
    "long argument": (lambda: argument(json.dumps({"value": "x" * 64 * MIB})), TOO_LONG),
    "deepest argument": (lambda: argument(nested(64)), "^ran"),
    "deep argument": (lambda: argument(nested(65)), "may nest 64 levels"),
    "bottomless argument": (lambda: argument(nested(10**6)), "may nest 64 levels"),
    "deep response": (lambda: own_loop(json.loads(nested(300))), "limit of 200 levels"),
    "many calls": (lambda: ask(calls(1001)), "at most 1000 calls"),
    "flood of calls": (lambda: ask(calls(10_002)), TOO_MANY),
    "flood of calls at once": (lambda: ask(calls(10_001, stream=False)), TOO_MANY),
    "deep schema": (lambda: schema(json.loads(nested(201))), "nests over 200 levels"),
    "cyclic schema": (lambda: schema(cyclic()), "nests over 200 levels"),
    "wide schema": (lambda: schema({"enum": shared(1, 4)}), "over 1,000,000 values"),
    "deepest result": (lambda: result(json.loads(nested(100))), '^{"value"'),
    "deep result": (lambda: result(json.loads(nested(101))), "did run.* over 100 levels"),
    "cyclic result": (lambda: result(cyclic()), "did run.* contains itself"),
    "wide result": (lambda: result(shared(1, 4)), "did run.* over 2,000,000 values"),
    "long result": (lambda: result(shared("x" * MIB, 2)), "did run.* over 64 MiB"),
    "many images": (lambda: result(shared(Image(b"x" * MIB), 2)), "did run.* over 64 MiB"),
    "endless result": (lambda: result(iter(int, 1)), "Showing .* of 200[0-9]{2} characters"),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    logging.disable()
    for name, (go_past, _) in CASES.items():
        print(json.dumps([name, str(go_past())[-2000:]]), flush=True)
