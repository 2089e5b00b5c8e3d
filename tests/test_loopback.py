"""The loopback provider: the vendors' SDKs can talk to it, and it refuses what providers do."""

import json
from contextlib import closing
from http.client import HTTPConnection

import anthropic
import openai
import pytest
from google import genai

from callsheet import Agent, Model, Reply, UsageError
from callsheet.testing import LoopbackProvider, call

PATHS = {
    "anthropic": "/v1/messages",
    "openai": "/v1/responses",
    "openai-chat": "/v1/chat/completions",
    "gemini": "/v1beta/models/m:generateContent",
}
HISTORY = {"anthropic": "messages", "openai": "input", "openai-chat": "messages"}
HELLO = {"role": "user", "content": "Hello"}
TURN = ["Let me look that up.", call("f", city="Zürich"), call("f", city="York")]
ARGUMENTS = [{"city": "Zürich"}, {"city": "York"}]


def anthropic_sdk(url, stream):
    with anthropic.Anthropic(base_url=url, api_key="k") as client:

        def ask(messages):
            request = {"model": "m", "max_tokens": 99, "messages": messages}
            if not stream:
                return client.messages.create(**request).content
            with client.messages.stream(**request) as events:
                return events.get_final_message().content

        blocks = ask([HELLO])
        results = [{"type": "tool_result", "tool_use_id": b.id} for b in blocks[2:]]
        turn = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
        return [block.input for block in blocks[2:]], ask([HELLO, *turn])[0].text


def responses_sdk(url, stream):
    with openai.OpenAI(base_url=url, api_key="k") as client:

        def ask(items):
            if not stream:
                return client.responses.create(model="m", input=items)
            with client.responses.stream(model="m", input=items) as events:
                return events.get_final_response()

        items = [item.to_dict(warnings=False) for item in ask([HELLO]).output]
        results = [output(item["call_id"]) for item in items[2:]]
        answer = ask([HELLO, *items, *results]).output_text
        return [json.loads(item["arguments"]) for item in items[2:]], answer


def chat_sdk(url, stream):
    with openai.OpenAI(base_url=url, api_key="k") as client:

        def ask(messages):
            if not stream:
                return client.chat.completions.create(model="m", messages=messages).choices[0]
            with client.chat.completions.stream(model="m", messages=messages) as events:
                return events.get_final_completion().choices[0]

        message = ask([HELLO]).message
        results = [tool_message(each.id) for each in message.tool_calls]
        answer = ask([HELLO, message, *results]).message.content
        return [json.loads(each.function.arguments) for each in message.tool_calls], answer


def gemini_sdk(url, stream):
    with genai.Client(vertexai=False, api_key="k", http_options={"base_url": url}) as client:
        chat = client.chats.create(model="m")

        def ask(message):
            return (
                list(chat.send_message_stream(message)) if stream else [chat.send_message(message)]
            )

        calls = [each for chunk in ask("Hello") for each in chunk.function_calls or ()]
        result = genai.types.Part.from_function_response(name="f", response={"output": "ok"})
        return [each.args for each in calls], "".join(c.text for c in ask([result, result]))


SDKS = dict(zip(PATHS, [anthropic_sdk, responses_sdk, chat_sdk, gemini_sdk], strict=True))


@pytest.mark.parametrize("protocol", PATHS)
@pytest.mark.parametrize("stream", [False, True])
def test_the_vendors_sdk_completes_a_round_of_calls(protocol, stream):
    with LoopbackProvider(TURN, "It rains in both.") as provider:
        outcome = SDKS[protocol](provider.base_url(protocol), stream)
    assert outcome == (ARGUMENTS, "It rains in both.")


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "ok"}


def tool_message(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "ok"}


def post(provider, protocol, body):
    with closing(HTTPConnection(provider.url.removeprefix("http://"), timeout=10)) as connection:
        connection.request("POST", PATHS[protocol], json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)


def refusal(provider, protocol, body):
    status, answer = post(provider, protocol, body)
    assert status == 400
    assert {"invalid_request_error", "INVALID_ARGUMENT"} & set(answer["error"].values())
    return answer["error"]["message"]


def request(protocol, history=(), tools=()):
    """`tools` holds a name, a schema and a strict flag for each."""
    if protocol == "gemini":
        functions = [{"name": name, "parametersJsonSchema": schema} for name, schema, _ in tools]
        contents = [{"role": "user", "parts": [{"text": "Hello"}]}, *history]
        return {"contents": contents, "tools": [{"functionDeclarations": functions}]}
    key = "input_schema" if protocol == "anthropic" else "parameters"
    wire = [{"name": name, key: schema, "strict": strict} for name, schema, strict in tools]
    if protocol != "anthropic":
        wire = [
            {"type": "function"} | (t if protocol == "openai" else {"function": t}) for t in wire
        ]
    return {"model": "m", "max_tokens": 9, HISTORY[protocol]: [HELLO, *history], "tools": wire}


class Round:
    """A reply to `TURN` and its results, as lists for a test to spoil."""

    def __init__(self, provider, protocol):
        self.protocol = protocol
        _, reply = post(provider, protocol, request(protocol))
        self.text = HELLO
        if protocol == "anthropic":
            self.said = reply["content"]
            self.results = [{"type": "tool_result", "tool_use_id": b["id"]} for b in self.said[2:]]
            self.text = {"type": "text", "text": "Hello"}
        elif protocol == "openai":
            self.said = reply["output"]
            self.results = [output(item["call_id"]) for item in self.said[2:]]
        elif protocol == "openai-chat":
            self.said = reply["choices"][0]["message"]["tool_calls"]
            self.results = [tool_message(each["id"]) for each in self.said]
        else:
            self.said = reply["candidates"][0]["content"]["parts"]
            self.results = [{"functionResponse": {"name": "f", "response": {}}} for _ in range(2)]
            self.text = {"text": "Hello"}

    def request(self):
        said, results = self.said, self.results
        history = {
            "anthropic": [{"role": "assistant", "content": said}, {**HELLO, "content": results}],
            "openai": [*said, *results],
            "openai-chat": [{"role": "assistant", "tool_calls": said}, *results],
            "gemini": [{"role": "model", "parts": said}, {"role": "user", "parts": results}],
        }
        return request(self.protocol, history[self.protocol])


def repeat_an_id(played):
    if played.protocol == "gemini":
        played.said[-1]["functionCall"]["id"] = "same"
    played.said.append(played.said[-1])
    played.results.append(played.results[-1])


def rename_a_call(played):
    last = played.said[-1]
    last.get("function", last.get("functionCall", last))["name"] = "two words"


ALL = " ".join(PATHS)
OPENAI = "openai openai-chat"
STRICT = f"anthropic {OPENAI}"


def cases(*rows):
    return [(protocol, *rest) for protocols, *rest in rows for protocol in protocols.split()]


@pytest.mark.parametrize(
    ("protocol", "spoil", "reason"),
    cases(
        (ALL, lambda r: r.results.pop(), "has no result"),
        (ALL, lambda r: r.said.pop(), "answers no call"),
        (ALL, repeat_an_id, "Duplicate call id"),
        (ALL, rename_a_call, "Illegal tool name"),
        (ALL, lambda r: r.results.append(7), "Malformed request"),
        (STRICT, lambda r: r.results.append(r.results[0]), "Duplicate result"),
        ("anthropic gemini", lambda r: r.results.insert(0, r.text), "must come before"),
        ("openai-chat", lambda r: r.results.insert(0, r.text), "has no result"),
        ("anthropic gemini openai-chat", lambda r: r.said.clear(), "cannot be empty"),
        ("anthropic openai", lambda r: r.said.pop(0), "Missing signature"),
        ("gemini", lambda r: r.said[1].pop("thoughtSignature"), "Missing signature"),
        ("anthropic", lambda r: r.said[0].update(signature="AAAA"), "Invalid signature"),
        ("anthropic", lambda r: r.said[0].update(thinking="Other."), "Invalid signature"),
        ("openai", lambda r: r.said[0].update(encrypted_content="AAAA"), "Invalid signature"),
        ("openai", lambda r: r.said[0].pop("encrypted_content"), "Invalid signature"),
        ("gemini", lambda r: r.said[1].update(thoughtSignature="AAAA"), "Invalid signature"),
        ("openai", lambda r: r.said.insert(1, HELLO), "lacks the item that followed"),
        ("anthropic", lambda r: r.said[1].update(text=" "), "Blank text"),
        ("anthropic", lambda r: r.said[2].update(id="a.b"), "Illegal call id"),
        ("openai-chat", lambda r: r.said[0].update(id="a" * 41), "Illegal call id"),
        (
            "openai-chat",
            lambda r: r.results[0].update(content=[{"type": "image_url"}]),
            "only text",
        ),
        ("gemini", lambda r: r.results[0]["functionResponse"].update(name="g"), "in the order"),
        ("gemini", lambda r: r.results[0]["functionResponse"].update(response="ok"), "an object"),
    ),
)
def test_a_spoilt_history_is_refused_and_the_sound_one_is_not(protocol, spoil, reason):
    with LoopbackProvider(TURN, "Done.") as provider:
        played = Round(provider, protocol)
        sound = json.loads(json.dumps(played.request()))
        spoil(played)
        assert reason in refusal(provider, protocol, played.request())
        assert post(provider, protocol, sound)[0] == 200


TEXT = {"type": "string"}


def closed(**properties):
    fields = {"properties": properties, "required": list(properties)}
    return {"type": "object", **fields, "additionalProperties": False}


def many(count, field):
    return closed(**{f"p{number}": field for number in range(count)})


def nested(depth):
    return closed(a=nested(depth - 1)) if depth else TEXT


def test_a_thinking_signature_is_bound_to_what_came_before_unless_waived():
    waiver = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    with LoopbackProvider(TURN, *["Done."] * 3) as provider:
        body = Round(provider, "anthropic").request()
        for change in (
            {"system": "New."},
            {"tools": [{"name": "f", "input_schema": closed()}]},
            {"messages": [HELLO, *body["messages"]]},
        ):
            assert "Invalid signature" in refusal(provider, "anthropic", body | change)
            assert post(provider, "anthropic", body | change | {"thinking": waiver})[0] == 200


def strict(schema, count=1):
    return [(f"f{number}", schema, True) for number in range(count)]


def loose(schema):
    return [("f", schema, False)]


@pytest.mark.parametrize(
    ("protocol", "tools", "reason"),
    cases(
        (ALL, [("a b", closed(), False)], "Illegal tool name"),
        (ALL, [("a" * 129, closed(), False)], "Illegal tool name"),
        (OPENAI, [("a" * 65, closed(), False)], "Illegal tool name"),
        ("gemini", [("3d", closed(), False)], "Illegal tool name"),
        (ALL, loose(closed()) * 2, "Duplicate tool name"),
        (ALL, loose(TEXT), "type 'object'"),
        (ALL, loose(closed(a={"type": "str"})), "Invalid JSON Schema"),
        (ALL, loose(closed(a={"$ref": "#/$defs/gone"})), "points to nothing"),
        (ALL, loose(closed(a={"$ref": "other.json"})), "points outside"),
        (STRICT, loose(closed() | {"anyOf": [closed()]}), "root of a schema cannot"),
        ("anthropic", loose(closed(**{"a[]": TEXT})), "Illegal property name"),
        (OPENAI, loose(closed(a={"type": "array"})), "needs 'items'"),
        (STRICT, strict(closed(a={"type": "object"})), "additionalProperties"),
        (STRICT, strict(closed(a={"oneOf": [TEXT]})), "oneOf"),
        (STRICT, strict(closed(a={})), "needs a type"),
        (STRICT, strict(closed() | {"required": ["a"]}), "does not list"),
        (OPENAI, strict(closed(a=TEXT) | {"required": []}), "require every property"),
        (OPENAI, strict(closed(a=TEXT | {"default": ""})), "default"),
        (OPENAI, strict(closed(a={"$ref": "#", "title": "A"})), "no siblings"),
        (OPENAI, strict(closed(a={"enum": ["a" * 120_000]})), "Too many characters"),
        ("anthropic", strict(closed(a=TEXT | {"maxLength": 3})), "maxLength"),
        ("anthropic", strict(closed(a={"type": "array", "minItems": 2})), "minItems"),
        ("anthropic", strict(closed(a={"$ref": "#"})), "recursive"),
    ),
)
def test_illegal_tools_are_refused(protocol, tools, reason):
    with LoopbackProvider() as provider:
        assert reason in refusal(provider, protocol, request(protocol, tools=tools))


@pytest.mark.parametrize(
    ("protocol", "limit", "tools"),
    [
        ("anthropic", 20, lambda n: strict(closed(), n)),
        ("anthropic", 12, lambda n: strict(many(n, TEXT) | {"required": []}, 2)),
        ("anthropic", 8, lambda n: strict(many(n, {"type": ["string", "null"]}), 2)),
        ("openai", 5_000, lambda n: strict(many(n, TEXT))),
        ("openai", 1_000, lambda n: strict(closed(a={"enum": list(range(n))}))),
        ("openai", 10, lambda n: strict(nested(n))),
    ],
)
def test_strict_budgets_are_exact(protocol, limit, tools):
    with LoopbackProvider("Done.") as provider:
        assert "Too many" in refusal(provider, protocol, request(protocol, tools=tools(limit + 1)))
        assert post(provider, protocol, request(protocol, tools=tools(limit)))[0] == 200


@pytest.mark.parametrize("protocol", PATHS)
def test_a_choice_must_name_a_declared_tool(protocol):
    allowed = {"mode": "ANY", "allowedFunctionNames": ["g"]}
    choice = {
        "anthropic": {"tool_choice": {"type": "tool", "name": "g"}},
        "openai": {"tool_choice": {"type": "function", "name": "g"}},
        "openai-chat": {"tool_choice": {"type": "function", "function": {"name": "g"}}},
        "gemini": {"toolConfig": {"functionCallingConfig": allowed}},
    }
    body = request(protocol, tools=loose(closed())) | choice[protocol]
    with LoopbackProvider() as provider:
        assert "not declared" in refusal(provider, protocol, body)
    assert provider.requests == [body]


def test_the_script_must_be_used_exactly():
    with pytest.raises(AssertionError, match="1 unused step"), LoopbackProvider("Spare."):
        pass
    with pytest.raises(AssertionError, match="no step for request 1"), LoopbackProvider() as short:
        post(short, "openai", request("openai"))
    with pytest.raises(KeyError), LoopbackProvider("Spare."):
        raise KeyError


def test_mistakes_are_explained():
    with pytest.raises(UsageError, match="is not a step"):
        LoopbackProvider(Reply("Hello"))
    with pytest.raises(UsageError, match="not running"):
        LoopbackProvider().model("gemini")
    with LoopbackProvider() as provider, pytest.raises(UsageError, match="not a protocol"):
        provider.model("local")


def test_a_turn_sent_as_foreign_history_needs_no_reasoning():
    def ping():
        """Answers."""

    with LoopbackProvider(call("ping"), "First.", "Second.") as provider:
        with Model("azure:dep", base_url=provider.base_url("openai"), api_key="key") as azure:
            history = Agent(azure, [ping]).run("Go.").messages
        with provider.model("openai") as model:
            assert Agent(model, [ping]).run("Again.", history=history).output == "Second."
    assert "reasoning" not in [item["type"] for item in provider.requests[-1]["input"]]
