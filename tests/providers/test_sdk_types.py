"""The requests that callsheet builds, held against the vendors' own request types."""

import json
from functools import cache
from typing import Annotated, Literal

import pytest
from anthropic.types.beta import message_create_params as anthropic
from google.genai import types as gemini
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import SchemaValidator, core_schema

from callsheet import Agent, Image, ProviderTool, Tool, ToolError, tool
from callsheet.testing import LoopbackProvider, call

PROTOCOLS = ["anthropic", "openai", "openai-chat", "gemini"]
PICTURE = Image(b"\x89PNG\r\n\x1a\n" + bytes(16))
TYPED_DICTS = {
    # The beta types, since only they have `thinking.block_binding`.
    "anthropic": (
        anthropic.MessageCreateParamsNonStreaming,
        anthropic.MessageCreateParamsStreaming,
    ),
    "openai": (responses.ResponseCreateParamsNonStreaming, responses.ResponseCreateParamsStreaming),
    "openai-chat": (
        chat.CompletionCreateParamsNonStreaming,
        chat.CompletionCreateParamsStreaming,
    ),
}

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


class GeminiRequest(BaseModel):
    """The SDK has a type for each field of the body, but none for the whole."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)

    contents: list[gemini.Content]
    system_instruction: gemini.Content | None = None
    tools: list[gemini.Tool] = []
    tool_config: gemini.ToolConfig | None = None
    generation_config: gemini.GenerationConfig | None = None


def tighten(schema):
    """Left alone, pydantic ignores unknown keys and checks an `Iterable` only once it is read."""
    if isinstance(schema, list):
        return [tighten(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "model":  # else a dict passes as a response model, which takes any key
        return core_schema.is_instance_schema(schema["cls"], ref=schema.get("ref"))
    schema = {key: tighten(part) for key, part in schema.items()}
    if schema.get("type") == "generator":
        return schema | {"type": "list"}
    if schema.get("type") == "typed-dict" and "extras_schema" not in schema:
        return schema | {"extra_behavior": "forbid"}
    return schema


@cache
def validator(protocol):
    whole, streamed = TYPED_DICTS[protocol]
    return SchemaValidator(tighten(TypeAdapter(whole | streamed).core_schema))


def validate(protocol, body):
    if protocol == "gemini":
        GeminiRequest.model_validate_json(json.dumps(body))
    else:
        validator(protocol).validate_python(body, strict=True)


@tool(effect="read")
def forecast(city: str, days: Annotated[int, Field(ge=1)] = 1, unit: Literal["C", "F"] = "C"):
    """The weather in a city."""
    return f"{days} day(s) of rain in {city}"


@tool(effect="read")
def photograph():
    """Take a picture."""
    return ["The yard", PICTURE]


@tool(effect="read")
def label(labels: dict[str, str]):
    """Has an open mapping, and always fails."""
    raise ToolError("The printer is jammed.")


odd_name = Tool.from_schema(
    name="3d/files.read",
    description="Has a name that no provider takes.",
    parameters={"type": "object"},
    handler=lambda arguments: "read",
)
TOOLS = [forecast, photograph, label, odd_name]
LEEDS = call("forecast", city="Leeds")
BUSY_TURN = ["Looking.", LEEDS, call("photograph"), call("label", labels={}), call("forecast")]


def converse(protocol, *steps, prompt="Go.", tools=TOOLS, model=None, **options):
    """The bodies of a run that the loopback provider and the vendor's types both accept."""
    with LoopbackProvider(*steps) as provider, provider.model(protocol, **model or {}) as client:
        assert Agent(client, tools, **options).run(prompt).status == "done"
    for body in provider.requests:
        validate(protocol.partition(":")[0], body)
    return provider.requests


@every_protocol
@pytest.mark.parametrize("stream", [True, False])
def test_calls_results_errors_and_images(protocol, stream):
    options = {"stream": stream, "max_tokens": 500}
    prompt = ["What is this?", PICTURE]
    bodies = converse(
        protocol, BUSY_TURN, "Done.", prompt=prompt, model=options, instructions="Be brief."
    )
    sent = json.dumps(bodies[-1])
    assert "rain in Leeds" in sent and "jammed" in sent
    assert sent.count("iVBORw0KGgo") == 2


@pytest.mark.parametrize("protocol", list(TYPED_DICTS))
def test_strict_and_loose_tools(protocol):
    [body] = converse(protocol, "Done.", tools=[forecast, label])
    strict = {(t := wire.get("function", wire))["name"]: t.get("strict") for wire in body["tools"]}
    assert strict["forecast"] and not strict["label"]


@pytest.mark.parametrize("protocol", [*PROTOCOLS, "anthropic:claude-haiku-4-5"])
@pytest.mark.parametrize("parallel", [True, False])
@pytest.mark.parametrize("choice", ["required", "none", "forecast", ["forecast", "photograph"]])
def test_choices(protocol, choice, parallel):
    steps = ["Done."] if choice == "none" else [LEEDS, "Done."]
    assert len(converse(protocol, *steps, tool_choice=choice, parallel=parallel)) == len(steps)


@pytest.mark.parametrize(
    ("protocol", "kinds"),
    [
        ("anthropic", ["web_search", "web_fetch", "code_execution"]),
        ("openai", ["web_search", "code_execution"]),
        ("gemini", ["web_search", "web_fetch", "code_execution"]),
    ],
)
def test_provider_tools(protocol, kinds):
    bodies = converse(protocol, LEEDS, "Done.", tools=[forecast, *map(ProviderTool, kinds)])
    [plain] = converse(protocol, "Done.", tools=[forecast])
    assert len(bodies[0]["tools"]) == len(plain["tools"]) + len(kinds)


@pytest.mark.parametrize("first", range(len(PROTOCOLS)))
def test_one_conversation_goes_twice_round_all_protocols(first):
    route = (PROTOCOLS[first:] + PROTOCOLS[:first]) * 2
    steps = [step for leg in range(len(route)) for step in (BUSY_TURN, f"Answer {leg}.")]
    history = ()
    with LoopbackProvider(*steps) as provider:
        for leg, protocol in enumerate(route):
            with provider.model(protocol) as model:
                run = Agent(model, TOOLS).run("Again.", history=history)
            history = run.messages
            assert run.output == f"Answer {leg}."
            validate(protocol, provider.requests[-1])
            assert json.dumps(provider.requests[-1]).count("rain in Leeds") == leg + 1


def objects(value):
    """Every object in a body, except the free-form ones."""
    if isinstance(value, dict):
        yield value
        free = {"input_schema", "parameters", "parametersJsonSchema", "args", "response"}
        free |= {"input"} if value.get("type") == "tool_use" else set()
        value = [part for key, part in value.items() if key not in free]
    if isinstance(value, list):
        for part in value:
            yield from objects(part)


@every_protocol
def test_the_check_finds_an_unknown_key_at_any_depth(protocol):
    body = converse(protocol, LEEDS, "Done.", tools=[forecast])[-1]
    holders = list(objects(body))
    assert len(holders) > 6
    for holder in holders:
        holder["unheard_of"] = 1
        with pytest.raises(ValidationError):
            validate(protocol, body)
        del holder["unheard_of"]
