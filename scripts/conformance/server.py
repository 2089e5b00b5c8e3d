"""The server that the conformance suite expects, on the official SDK alone, for the guard to guard.

It is on stdio, where the guard speaks revision 2026-07-28 to it. So for the suite's older
scenarios, the guard has to turn the questions in its results into requests of its own.
"""

import base64
import io
import json
import secrets
import wave

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ToolsListChanged,
)
from mcp.shared.exceptions import MCPError

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg"
    "=="
)
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
ROOTS = {"method": "roots/list"}
STATE = secrets.token_hex(8)
READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}

changes = InMemorySubscriptionBus()


def text(words):
    return {"type": "text", "text": words}


def embedded(uri, words, media_type="text/plain"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "text": words}}


def silence():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "audio", "data": data, "mimeType": "audio/wav"}


def form(message, **fields):
    fields = {
        name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()
    }
    schema = {"type": "object", "properties": fields}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def sample(prompt):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def titled(*titles):
    return [{"const": f"value{n}", "title": title} for n, title in enumerate(titles, 1)]


def asking(questions, state=STATE):
    result = {"inputRequests": questions, "requestState": state}
    return types.InputRequiredResult.model_validate(result)


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
NAME = form("What is your name?", name="string")
CONFIRM = form("Please confirm", ok="boolean")

CONTENT = {
    "test_simple_text": [text("This is a simple text response for testing.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [silence()],
    "test_embedded_resource": [
        embedded("test://embedded-resource", "This is an embedded resource content.")
    ],
    "test_multiple_content_types": [
        text("Multiple content types test:"),
        IMAGE,
        embedded("test://mixed-content-resource", '{"test":"data"}', "application/json"),
    ],
}
# The tools that ask these questions once, and return the answers.
QUESTIONS = {
    "test_sampling": {"answer": sample("Say something.")},
    "test_missing_capability": {"answer": sample("Say something.")},
    "test_elicitation": {"user": form("Who are you?", username="string", email="string")},
    "test_streaming_elicitation": {"confirm": CONFIRM},
    "test_elicitation_sep1034_defaults": {
        "profile": form(
            "Check these.",
            name={"type": "string", "default": "John Doe"},
            age={"type": "integer", "default": 30},
            score={"type": "number", "default": 95.5},
            status={
                "type": "string",
                "enum": ["active", "inactive", "pending"],
                "default": "active",
            },
            verified={"type": "boolean", "default": True},
        )
    },
    "test_elicitation_sep1330_enums": {
        "choices": form(
            "Choose.",
            untitledSingle=OPTIONS,
            titledSingle={"type": "string", "oneOf": titled("First Option", "Second Option")},
            legacyEnum=OPTIONS | {"enumNames": ["Option One", "Option Two", "Option Three"]},
            untitledMulti={"type": "array", "items": OPTIONS},
            titledMulti={"type": "array", "items": {"anyOf": titled("First", "Second")}},
        )
    },
    "test_input_required_result_elicitation": {"user_name": NAME},
    "test_input_required_result_sampling": {"capital_question": sample("France's capital?")},
    "test_input_required_result_list_roots": {"client_roots": ROOTS},
    "test_input_required_result_request_state": {"confirm": CONFIRM},
    "test_input_required_result_tampered_state": {"confirm": CONFIRM},
    "test_input_required_result_multiple_inputs": {
        "user_name": NAME,
        "greeting": sample("Greet them."),
        "client_roots": ROOTS,
    },
}
RESOURCES = {
    "test://static-text": {"text": "This is the content of the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"text": "It never changes."},
}
# Each prompt's arguments, and a function from them to its messages.
PROMPTS = {
    "test_simple_prompt": ([], lambda: [text("This is a simple prompt for testing.")]),
    "test_prompt_with_arguments": (
        ["arg1", "arg2"],
        lambda arg1, arg2: [text(f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")],
    ),
    "test_prompt_with_embedded_resource": (
        ["resourceUri"],
        lambda resourceUri: [embedded(resourceUri, "Embedded."), text("Process the above.")],
    ),
    "test_prompt_with_image": ([], lambda: [IMAGE, text("Please analyze the image above.")]),
    "test_input_required_result_prompt": ([], lambda: [text("Use that context.")]),
}


def ask_once(params, questions):
    answers = params.input_responses or {}
    if not answers.keys() >= questions.keys():
        return asking(questions)
    if params.request_state not in (None, STATE):
        raise MCPError(types.INVALID_PARAMS, "The state has been changed.")
    return [text(f"state-ok: {answers[key].model_dump_json()}") for key in questions]


async def log(ctx, params):
    for entry in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        logged = types.LoggingMessageNotificationParams(level="info", data=entry)
        notification = types.LoggingMessageNotification(params=logged)
        await ctx.session.send_notification(notification, ctx.request_id)
        await anyio.sleep(0.05)
    return [text("Logged.")]


async def progress(ctx, params):
    for done in (0, 50, 100):
        await ctx.session.report_progress(done, 100)
        await anyio.sleep(0.05)
    return [text("Done.")]


async def fail(ctx, params):
    content = [types.TextContent(text="This tool intentionally returns an error for testing")]
    return types.CallToolResult(content=content, is_error=True)


async def ask_twice(ctx, params):
    if params.request_state is None:
        return asking({"step1": NAME}, "first")
    if params.request_state == "first":
        return asking({"step2": form("What is your favourite colour?", color="string")}, "second")
    return [text("Thank you.")]


async def ask_what_it_can(ctx, params):
    can = ctx.session.client_capabilities
    questions = {"user_name": can.elicitation and NAME, "greeting": can.sampling and sample("Hi")}
    return ask_once(params, {key: each for key, each in questions.items() if each})


def announcing(change):
    async def announce(ctx, params):
        await changes.publish(change)
        return [text("Announced.")]

    return announce


FUNCTIONS = {
    "test_tool_with_logging": log,
    "test_logging_tool": log,
    "test_tool_with_progress": progress,
    "test_error_handling": fail,
    "test_input_required_result_multi_round": ask_twice,
    "test_input_required_result_capabilities": ask_what_it_can,
    "test_trigger_tool_change": announcing(ToolsListChanged()),
    "test_trigger_prompt_change": announcing(PromptsListChanged()),
}


async def list_tools(ctx, params):
    shared = {"description": "A test.", "inputSchema": {"type": "object"}, "annotations": READ_ONLY}
    tools = [{"name": name, **shared} for name in (*CONTENT, *QUESTIONS, *FUNCTIONS)]
    return types.ListToolsResult.model_validate({"tools": tools})


async def call_tool(ctx, params):
    if params.name in FUNCTIONS:
        result = await FUNCTIONS[params.name](ctx, params)
    else:
        result = CONTENT.get(params.name) or ask_once(params, QUESTIONS[params.name])
    return types.CallToolResult(content=result) if isinstance(result, list) else result


async def list_resources(ctx, params):
    listed = [types.Resource(uri=uri, name=uri, description="A test.") for uri in RESOURCES]
    return types.ListResourcesResult(resources=listed)


async def list_templates(ctx, params):
    template = types.ResourceTemplate(uri_template="test://template/{id}/data", name="data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(ctx, params):
    content = RESOURCES.get(params.uri)
    if params.uri.startswith("test://template/"):
        content = {"mimeType": "application/json", "text": json.dumps(params.uri.split("/")[3])}
    if content is None:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    contents = [{"uri": params.uri, "mimeType": "text/plain", **content}]
    return types.ReadResourceResult.model_validate({"contents": contents})


async def list_prompts(ctx, params):
    prompts = [
        {"name": name, "description": "A test.", "arguments": [{"name": each} for each in names]}
        for name, (names, _) in PROMPTS.items()
    ]
    return types.ListPromptsResult.model_validate({"prompts": prompts})


async def get_prompt(ctx, params):
    if params.name == "test_input_required_result_prompt" and not params.input_responses:
        return asking({"user_context": form("What context?", context="string")})
    blocks = PROMPTS[params.name][1](**params.arguments or {})
    return types.GetPromptResult(messages=[{"role": "user", "content": each} for each in blocks])


async def complete(ctx, params):
    values = [word for word in ("paris", "park") if word.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values))


async def main():
    server = Server(
        "fixture",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_completion=complete,
        on_subscriptions_listen=ListenHandler(changes),
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
