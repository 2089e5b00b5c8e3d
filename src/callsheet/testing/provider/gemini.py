"""The server's side of Gemini's generateContent."""

import json
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise
from secrets import token_bytes
from typing import Any

from pydantic.alias_generators import to_snake

from callsheet.testing.provider import schemas
from callsheet.testing.provider.protocol import (
    Turn,
    check_declared,
    check_pattern,
    check_results_first,
    check_unique,
    pieces,
    require,
)
from callsheet.text import JsonObject

_NAME = r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"
_FOREIGN_SIGNATURE = b"skip_thought_signature_validator"

_snake_case = cache(to_snake)


class Gemini:
    default_model = "gemini-3.8-flash"
    base_path = ""
    route = r"/v1(beta)?/models/(?P<model>.+):(generateContent|(?P<stream>streamGenerateContent))"

    def __init__(self) -> None:
        self._signatures = {_FOREIGN_SIGNATURE}

    def check(self, request: JsonObject) -> None:
        _check_tools(request)
        contents = _joined(request["contents"])
        _check_history(contents)
        self._check_signatures(contents)

    def _check_signatures(self, contents: list[JsonObject]) -> None:
        for signature in _parts(contents, "thoughtSignature"):
            require(urlsafe_b64decode(signature) in self._signatures, "Invalid signature.")
        for content in _current_turn(contents):
            calls = [part for part in content["parts"] if _get(part, "functionCall")]
            signed = not calls or _get(calls[0], "thoughtSignature")
            require(signed, "Missing signature: the first call of a step needs thoughtSignature.")

    def reply(self, request: JsonObject, turn: Turn) -> JsonObject:
        calls: list[JsonObject] = [
            {"functionCall": {"name": call.name, "args": call.arguments}} for call in turn.calls
        ]
        if calls:
            self._signatures.add(signature := token_bytes())
            calls[0]["thoughtSignature"] = b64encode(signature).decode()
        parts = [{"text": turn.text}, *calls] if turn.text or not calls else calls
        return {
            "responseId": f"response-{turn.number}",
            "modelVersion": turn.model,
            "candidates": [_candidate(parts) | {"finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": turn.input_tokens,
                "candidatesTokenCount": turn.output_tokens,
                "totalTokenCount": turn.input_tokens + turn.output_tokens,
            },
        }

    def stream(self, reply: JsonObject) -> Iterator[str]:
        candidates = [
            _candidate([piece])
            for part in reply["candidates"][0]["content"]["parts"]
            for piece in [{"text": text} for text in pieces(part.get("text", ""))] or [part]
        ]
        candidates[-1]["finishReason"] = "STOP"
        for candidate in candidates:
            yield f"data: {json.dumps(reply | {'candidates': [candidate]})}\r\n\r\n"

    def error(self, message: str) -> JsonObject:
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def _check_tools(request: JsonObject) -> None:
    tools = request.get("tools", ())
    functions = [each for tool in tools for each in _get(tool, "functionDeclarations") or ()]
    names = [function["name"] for function in functions]
    check_pattern(names, _NAME, "tool name")
    check_unique(names, "tool name")
    for function in functions:
        if schema := _get(function, "parametersJsonSchema"):
            schemas.check_schema(schema)
    config = _get(_get(request, "toolConfig") or {}, "functionCallingConfig") or {}
    if chosen := _get(config, "allowedFunctionNames"):
        require(config["mode"] in ("ANY", "VALIDATED"), "Allowed names need ANY or VALIDATED.")
        check_declared(chosen, names)


def _joined(contents: list[JsonObject]) -> list[JsonObject]:
    """The vendor's SDK sends a streamed reply back as one message for each chunk."""
    joined: list[JsonObject] = []
    for role, group in groupby(contents, lambda content: content.get("role")):
        if role == "model":
            joined.append({"role": role, "parts": [p for each in group for p in each["parts"]]})
        else:
            joined += group
    return joined


def _check_history(contents: list[JsonObject]) -> None:
    require(contents, "contents cannot be empty.")
    for content in contents:
        require(content["parts"], "A message cannot be empty.")
        check_results_first([bool(_get(part, "functionResponse")) for part in content["parts"]])
    calls = _parts(contents, "functionCall")
    check_pattern([call["name"] for call in calls], _NAME, "tool name")
    check_unique([call["id"] for call in calls if call.get("id")], "call id")
    sentinel: JsonObject = {"parts": []}
    for content, following in pairwise([sentinel, *contents, sentinel]):
        _check_answers(_parts([content], "functionCall"), _parts([following], "functionResponse"))


def _check_answers(calls: list[JsonObject], results: list[JsonObject]) -> None:
    """Calls need have no ids, so results are matched by position."""
    require(len(results) >= len(calls), "A call has no result in the next message.")
    require(len(results) <= len(calls), "A result answers no call in the message before.")
    for call, result in zip(calls, results, strict=True):
        require(call["name"] == result["name"], "Results must be in the order of their calls.")
        require(isinstance(result["response"], dict), "A result's response must be an object.")


def _current_turn(contents: list[JsonObject]) -> Iterator[JsonObject]:
    """The messages since the user last spoke, newest first."""
    for content in reversed(contents):
        if content.get("role") != "model" and not _parts([content], "functionResponse"):
            return
        yield content


def _parts(contents: list[JsonObject], field: str) -> list[Any]:
    values = (_get(part, field) for content in contents for part in content["parts"])
    return [value for value in values if value]


def _get(holder: JsonObject, field: str) -> Any:
    """The API reads both spellings of a field, and the vendor's SDK mixes them."""
    return holder.get(field, holder.get(_snake_case(field)))


def _candidate(parts: list[JsonObject]) -> JsonObject:
    return {"index": 0, "content": {"role": "model", "parts": parts}}
