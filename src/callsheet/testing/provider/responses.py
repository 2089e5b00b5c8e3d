"""The server's side of OpenAI's Responses. It stores no conversation."""

import json
from collections.abc import Callable, Iterator
from itertools import pairwise
from secrets import token_urlsafe

from callsheet.messages import ToolCall
from callsheet.testing.provider.openai import OpenAI, check_calls, check_functions
from callsheet.testing.provider.protocol import (
    THOUGHT,
    Turn,
    check_paired,
    check_unique,
    named_event,
    pieces,
    require,
)
from callsheet.text import JsonObject

_Events = Iterator[tuple[str, JsonObject]]


class Responses(OpenAI):
    default_model = "gpt-6.2-sol"
    route = r"/v1/responses"

    def __init__(self) -> None:
        self._signatures: dict[str, str] = {}  # by the id of the reasoning item
        # That id, by the item id of each call that followed. A call sent as foreign has none.
        self._reasoning: dict[str, str] = {}

    def check(self, request: JsonObject) -> None:
        require(not request.get("previous_response_id"), "Previous response not found.")
        functions = [tool for tool in request.get("tools", ()) if tool["type"] == "function"]
        check_functions(functions, _chosen(request.get("tool_choice")))
        require(request["input"], "input cannot be empty.")
        if not isinstance(items := request["input"], str):
            _check_history(items)
            self._check_reasoning(items)

    def _check_reasoning(self, items: list[JsonObject]) -> None:
        seen = []
        for item, following in pairwise([*items, {"role": "user"}]):
            if item.get("type") == "reasoning":
                issued = self._signatures.get(item["id"])
                intact = issued and item.get("encrypted_content") == issued
                require(intact, f"Invalid signature: the encrypted content of {item['id']!r}.")
                followed = following.get("role", "assistant") == "assistant"
                require(followed, f"Reasoning {item['id']!r} lacks the item that followed it.")
                seen.append(item["id"])
            elif reasoning := self._reasoning.get(item.get("id") or ""):
                require(reasoning in seen, f"Missing signature: the reasoning {reasoning!r}.")

    def reply(self, request: JsonObject, turn: Turn) -> JsonObject:
        output = [self._reason(turn)] if turn.calls else []
        output += [_message(turn)] if turn.text else []
        return {
            "id": f"resp_{turn.number}",
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "model": turn.model,
            "output": [*output, *map(_function_call, turn.calls)],
            "parallel_tool_calls": request.get("parallel_tool_calls", True),
            "tool_choice": request.get("tool_choice", "auto"),
            "tools": request.get("tools", []),
            "usage": {
                "input_tokens": turn.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": turn.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": turn.input_tokens + turn.output_tokens,
            },
        }

    def _reason(self, turn: Turn) -> JsonObject:
        item_id = f"rs_{turn.number}"
        self._signatures[item_id] = token_urlsafe()
        self._reasoning |= {_function_call(call)["id"]: item_id for call in turn.calls}
        return {
            "type": "reasoning",
            "id": item_id,
            "summary": [{"type": "summary_text", "text": THOUGHT}],
            "encrypted_content": self._signatures[item_id],
        }

    def stream(self, reply: JsonObject) -> Iterator[str]:
        for number, (kind, fields) in enumerate(_events(reply)):
            yield named_event(f"response.{kind}", sequence_number=number, **fields)


def _chosen(choice: str | JsonObject | None) -> list[str]:
    if not isinstance(choice, dict):
        return []
    return [tool["name"] for tool in choice.get("tools", [choice]) if tool["type"] == "function"]


def _check_history(items: list[JsonObject]) -> None:
    calls = [item for item in items if item.get("type") == "function_call"]
    ids = [call["call_id"] for call in calls]
    check_calls(ids, [call["name"] for call in calls], longest_id=64)
    check_unique([item["id"] for item in items if item.get("id")], "item id")
    # Unlike the other protocols, this one takes a result anywhere after its call.
    asked, answered = [], []
    for item in items:
        if item.get("type") == "function_call":
            asked.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            result = item["call_id"]
            require(result in asked, f"Result {result!r} answers no call before it.")
            answered.append(result)
    check_paired(asked, answered)


def _message(turn: Turn) -> JsonObject:
    return {
        "type": "message",
        "id": f"msg_{turn.number}",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": turn.text, "annotations": []}],
    }


def _function_call(call: ToolCall) -> JsonObject:
    return {
        "type": "function_call",
        "id": f"fc_{call.id}",
        "call_id": call.id,
        "name": call.name,
        "arguments": json.dumps(call.arguments),
        "status": "completed",
    }


def _events(reply: JsonObject) -> _Events:
    yield "created", {"response": reply | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(reply["output"]):
        blank, fill = _STREAMED[item["type"]]
        yield "output_item.added", {"output_index": index, "item": item | blank}
        for kind, fields in fill(item):
            yield kind, {"output_index": index, "item_id": item["id"], **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": reply}


def _summary_events(item: JsonObject) -> _Events:
    [part] = item["summary"]
    yield "reasoning_summary_part.added", {"summary_index": 0, "part": part | {"text": ""}}
    yield "reasoning_summary_text.delta", {"summary_index": 0, "delta": part["text"]}
    yield "reasoning_summary_text.done", {"summary_index": 0, "text": part["text"]}
    yield "reasoning_summary_part.done", {"summary_index": 0, "part": part}


def _text_events(item: JsonObject) -> _Events:
    [part] = item["content"]
    yield "content_part.added", {"content_index": 0, "part": part | {"text": ""}}
    for piece in pieces(part["text"]):
        yield "output_text.delta", {"content_index": 0, "delta": piece, "logprobs": []}
    yield "output_text.done", {"content_index": 0, "text": part["text"], "logprobs": []}
    yield "content_part.done", {"content_index": 0, "part": part}


def _argument_events(item: JsonObject) -> _Events:
    for piece in pieces(item["arguments"]):
        yield "function_call_arguments.delta", {"delta": piece}
    yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}


# For each kind of item: the fields that are blank when it is added, and the events that fill them.
_STREAMED: dict[str, tuple[JsonObject, Callable[[JsonObject], _Events]]] = {
    "reasoning": ({"summary": [], "encrypted_content": None}, _summary_events),
    "message": ({"content": [], "status": "in_progress"}, _text_events),
    "function_call": ({"arguments": "", "status": "in_progress"}, _argument_events),
}
