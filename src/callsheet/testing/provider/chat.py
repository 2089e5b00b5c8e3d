"""The server's side of Chat Completions, which has no signed reasoning."""

import json
from collections.abc import Iterator

from callsheet.testing.provider.openai import OpenAI, check_calls, check_functions
from callsheet.testing.provider.protocol import Turn, check_paired, pieces, require
from callsheet.text import JsonObject


class Chat(OpenAI):
    default_model = "gpt-4.1"
    route = r"/v1/chat/completions"

    def check(self, request: JsonObject) -> None:
        functions = [tool["function"] for tool in request.get("tools", ())]
        for field in ("tool_choice", "parallel_tool_calls"):
            require(functions or field not in request, f"{field} is only allowed with tools.")
        check_functions(functions, _chosen(request.get("tool_choice")))
        _check_history(request["messages"])

    def reply(self, request: JsonObject, turn: Turn) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": turn.text or None, "refusal": None}
        for call in turn.calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            wire = {"id": call.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(wire)
        finish = "tool_calls" if turn.calls else "stop"
        reply = {
            "id": f"chatcmpl-{turn.number}",
            "object": "chat.completion",
            "created": 0,
            "model": turn.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        }
        if not request.get("stream") or request.get("stream_options", {}).get("include_usage"):
            reply["usage"] = {
                "prompt_tokens": turn.input_tokens,
                "completion_tokens": turn.output_tokens,
                "total_tokens": turn.input_tokens + turn.output_tokens,
            }
        return reply

    def stream(self, reply: JsonObject) -> Iterator[str]:
        [choice] = reply["choices"]
        steps = [(delta, None) for delta in _deltas(choice["message"])]
        for delta, finish in [*steps, ({}, choice["finish_reason"])]:
            yield _chunk(reply, [{"index": 0, "delta": delta, "finish_reason": finish}], None)
        if "usage" in reply:
            yield _chunk(reply, [], reply["usage"])
        yield "data: [DONE]\n\n"


def _chosen(choice: str | JsonObject | None) -> list[str]:
    if not isinstance(choice, dict):
        return []
    tools = choice["allowed_tools"]["tools"] if choice["type"] == "allowed_tools" else [choice]
    return [tool["function"]["name"] for tool in tools]


def _check_history(messages: list[JsonObject]) -> None:
    require(messages, "messages cannot be empty.")
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    names = [call["function"]["name"] for call in calls]
    check_calls([call["id"] for call in calls], names, longest_id=40)
    asked: list[str] = []
    answered: list[str] = []
    for message in messages:
        _check_content(message)
        if message["role"] == "tool":
            answered.append(message["tool_call_id"])
        else:
            check_paired(asked, answered)
            asked, answered = [call["id"] for call in message.get("tool_calls") or ()], []
    check_paired(asked, answered)


def _check_content(message: JsonObject) -> None:
    content = message.get("content")
    require(message.get("tool_calls") != [], "tool_calls cannot be empty.")
    require(content is not None or message.get("tool_calls"), "A message needs content or calls.")
    if message["role"] == "tool" and isinstance(content, list):
        require(all(part["type"] == "text" for part in content), "A result can hold only text.")


def _deltas(message: JsonObject) -> Iterator[JsonObject]:
    yield {"role": "assistant"}
    for piece in pieces(message["content"] or ""):
        yield {"content": piece}
    for index, call in enumerate(message.get("tool_calls", ())):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [opening]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _chunk(reply: JsonObject, choices: list[JsonObject], usage: JsonObject | None) -> str:
    chunk = reply | {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
    return f"data: {json.dumps(chunk)}\n\n"
