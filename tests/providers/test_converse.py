"""Converse: recorded traffic, damaged streams, and requests checked by botocore and loopback."""

import json
import random
from base64 import b64decode
from itertools import pairwise
from urllib.parse import unquote

import pytest
from botocore.session import Session
from botocore.validate import validate_parameters
from wire import KEY, Response, Server, whole

from callsheet import Agent, Document, Image, Model, ProviderError, ProviderTool, UsageError
from callsheet.messages import Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import FREE, CallFragment, Choice
from callsheet.providers.converse.frames import CONTENT_TYPE
from callsheet.providers.errors import failure_in_status
from callsheet.providers.model import backend_of
from callsheet.providers.prompts import as_prompt
from callsheet.testing import LoopbackProvider, call
from callsheet.testing.provider.converse import Converse, frame
from callsheet.testing.provider.protocol import Rejected
from callsheet.tools.definition import Definition

CLAUDE, NOVA = "us.anthropic.claude-sonnet-5-6", "us.amazon.nova-2-lite-v1:0"
HAIKU, LLAMA = "us.anthropic.claude-haiku-4-5-20251001-v1:0", "meta.llama4-scout-17b-instruct-v1:0"
TOOLS = [Definition("f", "", {"type": "object", "properties": {}})]
PNG = Image(b"\x89PNG\r\n\x1a\n")


def backend(name=CLAUDE):
    return backend_of(Model(f"bedrock:{name}", base_url="http://127.0.0.1:9", api_key=KEY))


def read(body, content_type=CONTENT_TYPE, rng=None, name=CLAUDE):
    reader, deltas, start = backend(name).reader(content_type), [], 0
    while start < len(body):
        end = start + (rng.choice([1, 2, 3, 17, 90, 700]) if rng else len(body))
        deltas += reader.feed(body[start:end])
        start = end
    last, reply = reader.finish()
    return reply, deltas + last


def event(name, **fields):
    return frame({":message-type": "event", ":event-type": name}, json.dumps(fields).encode())


def calling(*fragments, stop="tool_use"):
    start = {"toolUse": {"toolUseId": "t1", "name": "f"}}
    deltas = [{"toolUse": {"input": fragment}} for fragment in fragments]
    return [
        event("contentBlockStart", contentBlockIndex=0, start=start),
        *(event("contentBlockDelta", contentBlockIndex=0, delta=delta) for delta in deltas),
        event("contentBlockStop", contentBlockIndex=0),
        event("messageStop", stopReason=stop),
    ]


@pytest.fixture(scope="module")
def validate():
    shape = Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape
    return lambda body: validate_parameters({"modelId": "m", **body}, shape)


@pytest.fixture
def sent(validate):
    """The body for some messages, once both the loopback and botocore have accepted it."""

    async def send(name, messages=None, tools=TOOLS, choice=FREE, **options):
        with LoopbackProvider("Done.") as provider:
            async with provider.model(f"bedrock:{name}", **options) as model:
                conversation = backend_of(model).prefix("Be brief.", tools).converse()
                await conversation.reply(messages or [Prompt("Hi")], choice, lambda _: None)
        (body,) = provider.requests
        validate(body)
        return body

    return send


@pytest.fixture(scope="module")
def cassettes(data_dir):
    with (data_dir / "recordings" / "converse.jsonl").open(encoding="utf-8") as lines:
        return [(cassette["id"], cassette["exchanges"]) for cassette in map(json.loads, lines)]


def recorded(exchange, rng=None):
    encoded = exchange.get("response_base64")
    body = b64decode(encoded) if encoded else exchange["response"].encode()
    return read(body, exchange["content_type"], rng, unquote(exchange["path"].split("/")[2]))


def expected_text(exchange):
    """A recording's summary leaves out the text that carries a citation."""
    if "citationsContent" not in exchange.get("response", ""):
        return exchange["expect"]["text"].removeprefix(" <think> ")
    blocks = json.loads(exchange["response"])["output"]["message"]["content"]
    cited = [block.get("citationsContent", {"content": [block]}) for block in blocks]
    parts = [part for found in cited for part in found.get("content", ())]
    return "".join(part.get("text", "") for part in parts)


def test_every_recorded_exchange_parses_whole_and_in_chunks(cassettes):
    rng = random.Random(0)
    exchanges = [(name, exchange) for name, found in cassettes for exchange in found]
    assert exchanges
    for name, exchange in exchanges:
        if exchange.get("error"):
            failure = failure_in_status(exchange["status"], {}, exchange["response"].encode())
            assert failure.kind == {400: "bad_request", 403: "auth"}[exchange["status"]], name
            assert json.loads(exchange["response"])["message"] in str(failure), name
            continue
        expect, (reply, deltas) = exchange["expect"], recorded(exchange)
        assert recorded(exchange, rng) == (reply, deltas), name
        assert reply.text == expected_text(exchange), name
        assert reply.stop == ("length" if expect["stop"] == "max_tokens" else "end"), name
        calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in reply.calls]
        assert calls == expect["calls"], name
        if "response" in exchange:
            assert reply.usage.total == json.loads(exchange["response"])["usage"]["totalTokens"]
        assert bool(reply.taint.untrusted) == ("nova_grounding" in str(reply.native)), name


def test_signed_reasoning_goes_back_as_the_recorded_clients_sent_it(cassettes):
    checked = 0
    for name, exchanges in cassettes:
        for first, second in pairwise(exchanges):
            replies = [m for m in second["request"]["messages"] if m["role"] == "assistant"]
            theirs = [b for m in replies[-1:] for b in m["content"] if "reasoningContent" in b]
            if theirs:
                (ours,) = backend().codec.own_reply(recorded(first)[0])
                assert [b for b in ours["content"] if "reasoningContent" in b] == theirs, name
                checked += 1
    assert checked


@pytest.mark.parametrize("name", [CLAUDE, NOVA])
def test_published_schemas_are_legal(data_dir, validate, name):
    lines = (data_dir / "schemas" / "mcp-tools.jsonl").read_text("utf-8").splitlines()
    tools = [Definition(f"t{n}", "", json.loads(x)["inputSchema"]) for n, x in enumerate(lines)]
    model = backend(name)
    listed = model.codec.tools(model.adapter.adapt(tools).definitions, ())
    body = {"toolConfig": {"tools": listed}, "messages": model.codec.prompt(Prompt("Hi"))}
    assert len(listed) == len(tools) > 0
    validate(body)
    Converse().check(body | {"model": name})


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", [CLAUDE, NOVA, LLAMA])
def test_an_agent_completes_a_round_of_calls(name, stream):
    def weather(city: str) -> str:
        return f"Rain in {city}."

    steps = [call("weather", city="Zürich"), call("weather", city="York")], "It rains."
    with LoopbackProvider(*steps) as provider:
        with Agent(provider.model(f"bedrock:{name}", stream=stream), [weather]) as agent:
            run = agent.run("Weather?")
        assert [c.value for c in run.calls] == ["Rain in Zürich.", "Rain in York."]
    assert (run.output, len(provider.requests)) == ("It rains.", 2)


def test_arguments_are_reported_as_they_stream():
    reply, deltas = read(b"".join(calling('{"a"', ": 1}")))
    assert deltas == [CallFragment(0, "t1", "f", text) for text in ("", '{"a"', ": 1}")]
    assert reply.calls == (ToolCall("t1", "f", {"a": 1}),)


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("guardrail_intervened", "refusal"),
        ("content_filtered", "refusal"),
        ("malformed_tool_use", "invalid"),
        ("malformed_model_output", "invalid"),
    ],
)
def test_no_call_of_an_unfinished_reply_may_run(reason, stop):
    reply, _ = read(b"".join(calling("{}", stop=reason)))
    assert (reply.stop, [c for c in reply.calls if not c.fault]) == (stop, [])


def test_a_stream_that_is_cut_or_damaged_anywhere_is_an_error():
    body = b"".join(calling("{}"))
    for at in range(0, len(body), 3):
        for broken in (body[:at], body[:at] + bytes([body[at] ^ 4]) + body[at + 1 :]):
            with pytest.raises(ProviderError) as caught:
                read(broken)
            assert caught.value.retryable


@pytest.mark.parametrize(
    ("name", "status", "message", "kind"),
    [
        ("throttlingException", 429, "Too many tokens, please wait.", "rate_limit"),
        ("serviceUnavailableException", 503, "Busy", "server"),
        ("modelStreamErrorException", 424, "Try again", "server"),
        ("validationException", 400, "Input is too long for requested model.", "context_length"),
        ("validationException", 400, "No such model", "bad_request"),
        ("serviceQuotaExceededException", 400, "Over", "quota"),
    ],
)
def test_an_exception_is_classed_alike_in_a_status_and_in_a_stream(name, status, message, kind):
    headers = {":message-type": "exception", ":exception-type": name}
    inside = Response(
        [frame(headers, json.dumps({"message": message}).encode())], 200, CONTENT_TYPE
    )
    with Server(inside, whole({"message": message}, status, {"x-amzn-ErrorType": name})) as server:
        for _ in range(2):
            with pytest.raises(ProviderError, match=message) as caught:
                server.model("bedrock", retries=0).reply("Hi")
            assert caught.value.kind == kind


def history(*after, **result):
    reply = Reply(calls=(ToolCall("functions.f:0", "f", {"a": 1}),), origin="other")
    results = Results((ToolResult("functions.f:0", "f", "No.", **result),))
    return [Prompt("Hi"), Prompt(" "), reply, results, *after]


@pytest.mark.parametrize(("name", "count"), [(CLAUDE, 3), (LLAMA, 5)])
async def test_roles_alternate(sent, name, count):
    body = await sent(name, history(Prompt("And?"), images=(PNG,), is_error=True))
    assert len(body["messages"]) == count
    assert json.dumps(body).count('"image"') == 1
    result = body["messages"][2]["content"][0]["toolResult"]
    marked = result.get("status"), result["content"][0]["text"]
    assert marked == (("error", "No.") if name == CLAUDE else (None, "Error: No."))


async def test_without_tools_earlier_calls_become_text(sent):
    body = await sent(NOVA, history(), tools=[])
    assert '{"a":1}' in body["messages"][1]["content"][0]["text"]
    assert {"text": "No."} in body["messages"][2]["content"]


@pytest.mark.parametrize(("name", "points"), [(CLAUDE, 2), (LLAMA, 0)])
async def test_the_prefix_and_the_last_message_are_cached(sent, name, points):
    assert json.dumps(await sent(name, history())).count("cachePoint") == points


@pytest.mark.parametrize(
    ("name", "effort", "choice", "wire"),
    [
        (HAIKU, None, Choice("required", ("f",)), {"tool": {"name": "f"}}),
        (HAIKU, "low", Choice("required"), None),
        (NOVA, None, Choice("required"), {"any": {}}),
        (NOVA, None, Choice("none"), None),
        (LLAMA, None, Choice("required"), None),
    ],
)
async def test_only_a_choice_that_the_model_obeys_is_sent(sent, name, effort, choice, wire):
    body = await sent(name, choice=choice, effort=effort)
    assert body["toolConfig"].get("toolChoice") == wire


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        (HAIKU, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (NOVA, {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "low"}}),
        ("openai.gpt-oss-120b-1:0", {"reasoning_effort": "low"}),
        ("qwen.qwen3-32b-v1:0", {"reasoning_config": "low"}),
    ],
)
async def test_effort_is_in_each_makers_words_beside_extra(sent, name, fields):
    body = await sent(name, effort="low", extra={"additionalModelRequestFields": {"top_k": 5}})
    assert body["additionalModelRequestFields"] == fields | {"top_k": 5}


async def test_an_arn_takes_the_traits_of_the_name_after_it(sent):
    arn = "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/x"
    body = await sent(f"{arn}-claude#claude-sonnet-5-6", effort="max")
    assert body["outputConfig"] == {"effort": "max"}
    assert body["additionalModelRequestFields"]["anthropic_beta"]
    assert (
        unquote(backend(f"{arn}#claude-sonnet-5-6").codec.path) == f"/model/{arn}/converse-stream"
    )


def test_only_nova_has_provider_tools():
    search = [ProviderTool("web_search")]
    assert backend(NOVA).codec.tools([], search) == [{"systemTool": {"name": "nova_grounding"}}]
    with pytest.raises(UsageError, match="only Nova"):
        backend().prefix(None, [], search)


def message(role, *blocks):
    return {"role": role, "content": list(blocks)}


HI = message("user", {"text": "Hi"})
USE = {"toolUse": {"toolUseId": "a", "name": "f", "input": {}}}
RESULT = {"toolResult": {"toolUseId": "a", "content": [{"text": "ok"}]}}
FORGED = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "x"}}}
FILE = {"document": {"name": "a", "format": "txt", "source": {"bytes": "YQ=="}}}


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([message("assistant", {"text": "Hi"})], "start with a user"),
        ([HI, HI], "alternate"),
        ([message("user")], "empty"),
        ([message("user", {"text": " "})], "Blank"),
        ([HI, message("assistant", USE), HI], "no result"),
        ([message("user", RESULT)], "answers no call"),
        ([HI, message("assistant", USE), message("user", RESULT)], "needs toolConfig"),
        ([HI, message("assistant", USE), message("user", RESULT, {"text": "a"})], "nothing else"),
        ([HI, message("assistant", FORGED), HI], "Invalid signature"),
        ([message("user", FILE)], "text beside"),
        ([message("user", {"text": "a"}, FILE, FILE)], "Duplicate document"),
    ],
)
def test_the_loopback_refuses_what_bedrock_does(messages, reason):
    with pytest.raises(Rejected, match=reason):
        Converse().check({"model": LLAMA, "messages": messages})


@pytest.mark.parametrize("name", [CLAUDE, LLAMA])
async def test_documents_get_legal_names_and_text_beside_them(sent, name):
    pdf = Document(b"%PDF-1.7", "application/pdf", name="Q3_報告  (final).pdf")
    sheet = Document(b"\xd0\xcf", "application/vnd.ms-excel")
    notes = Document(b"a,b", "text/csv")
    result = ToolResult("t1", "f", "Found", (PNG,), documents=(pdf, sheet, notes))
    messages = [as_prompt([pdf]), Reply(calls=(ToolCall("t1", "f", {}),)), Results((result,))]
    body = await sent(name, messages)
    blocks = [block for message in body["messages"] for block in message["content"]]
    assert [(d["format"], d["name"]) for b in blocks if (d := b.get("document"))] == [
        ("pdf", "Q3 (final) pdf"),
        ("pdf", "Q3 (final) pdf (2)"),
        ("xls", "document"),
    ]
    assert "a,b" in str(body) and str(body).count("'image'") == 1
