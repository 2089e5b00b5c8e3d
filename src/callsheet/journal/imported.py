"""Reads a history of dicts: OpenAI's Chat Completions or Responses, Anthropic's, or our own JSON.

Each item is recognised by its shape. Reasoning and the provider's own tool calls are left out, as
their signatures hold only in the requests that they came from.
"""

import json
import logging
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from callsheet.errors import UsageError
from callsheet.messages import (
    CLEAN,
    Document,
    Image,
    Message,
    Part,
    Reply,
    Results,
    Taint,
    ToolCall,
    ToolResult,
    as_file,
    files_in,
    images_and_documents,
    prompt_of,
)
from callsheet.text import clean_json

log = logging.getLogger("callsheet")

_UNKNOWN_SOURCE = Taint(untrusted="imported history")

_REASONING = ("reasoning", "thinking", "redacted_thinking")
_REMEDY = "Pass another run's `messages`, or messages in OpenAI's or Anthropic's format."

_Item = Mapping[str, Any]


def read_history(history: Iterable[Any], taint_of: Callable[[str], Taint | None]) -> list[Message]:
    """The history as messages. `taint_of` says what a result of the named tool brings in."""
    reader = _Reader(taint_of)
    for position, item in enumerate(history):
        if isinstance(item, Message):
            reader.add_whole(item)
            continue
        if not (isinstance(item, Mapping) or hasattr(item, "model_dump")):
            raise UsageError(f"history holds a {type(item).__name__}. {_REMEDY}")
        try:
            reader.read(clean_json(_plain(item)))
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise UsageError(f"history[{position}] cannot be read: {cause}. {_REMEDY}") from None
    return reader.messages


class _Reader:
    def __init__(self, taint_of: Callable[[str], Taint | None]) -> None:
        self.messages: list[Message] = []
        self._taint_of = taint_of
        self._names: dict[str, str] = {}  # of the tools, by call id
        self._last_is_open = False  # these formats spread one turn over several items

    def add_whole(self, message: Message) -> None:
        if any(isinstance(file, Document) and file.untrusted for file in files_in(message)):
            message = replace(message, taint=message.taint | _UNKNOWN_SOURCE)
        self.messages.append(message)
        self._last_is_open = False
        if isinstance(message, Reply):
            self._names |= {call.id: call.name for call in message.calls}

    def read(self, item: _Item) -> None:
        match item:
            case {"role": _, "taint": _} if "content" not in item:
                self.add_whole(_own_format().validate_json(json.dumps(item)))
            case {"role": "system" | "developer"}:
                log.warning("A system message in history is left out. Use Agent(instructions=).")
            case {"role": "user"}:
                self._user(_blocks(item["content"]))
            case {"role": "assistant"} if not item.get("function_call"):
                for block in _blocks(item.get("content") or item.get("refusal")):
                    self._assistant(block)
                for call in item.get("tool_calls") or ():
                    function = call["function"]
                    self._call(call["id"], function["name"], function.get("arguments"))
            case {"role": "tool"}:
                self._result(item["tool_call_id"], item["content"])
            case {"type": "function_call"}:
                self._call(item["call_id"], item["name"], item.get("arguments"))
            case {"type": "function_call_output"}:
                self._result(item["call_id"], item["output"])
            case {"type": str(kind)} if kind in _REASONING or kind.endswith(("_call", "_output")):
                self._assistant(item)
            case _:
                raise ValueError("it is not a known kind of message")

    def _user(self, blocks: list[_Item]) -> None:
        parts = []
        for block in blocks:
            if block["type"] == "tool_result":
                self._result(block["tool_use_id"], block.get("content"), block.get("is_error"))
            elif part := _part(block):
                parts.append(part)
        if parts:
            self.add_whole(prompt_of(parts))

    def _assistant(self, block: _Item) -> None:
        if block["type"] == "tool_use":
            self._call(block["id"], block["name"], block["input"])
        elif block["type"] in ("text", "output_text", "input_text", "refusal"):
            self._extend(Reply(str(_part(block))))
        elif block["type"] not in _REASONING:
            # What the provider's own tools found is gone, but the reply was written after it.
            self._extend(Reply(taint=_UNKNOWN_SOURCE))

    def _call(self, call_id: str, name: str, given: Any) -> None:
        call_id, name = _string(call_id), _string(name)
        self._names[call_id] = name
        try:
            arguments = json.loads(given or "{}") if isinstance(given, str | None) else given
        except ValueError:
            arguments = None
        call = ToolCall(call_id, name, {}, "malformed", str(given))
        if isinstance(arguments, dict):
            call = ToolCall(call_id, name, clean_json(arguments))
        self._extend(Reply(calls=(call,)))

    def _result(self, call_id: str, content: Any, is_error: object = False) -> None:
        parts = [_part(block) for block in _blocks(content)]
        text = "\n".join(part for part in parts if isinstance(part, str))
        images, documents = images_and_documents(parts)
        name = self._names.get(_string(call_id), "")
        result = ToolResult(call_id, name, text or "(empty)", images, bool(is_error), documents)
        taint = self._taint_of(name) or _UNKNOWN_SOURCE
        self._extend(Results((result,), taint | _UNKNOWN_SOURCE if documents else taint))

    def _extend(self, piece: Reply | Results) -> None:
        """Add to the last message if it is of the same turn, or else start a new one."""
        last = self.messages[-1] if self._last_is_open else None
        if isinstance(last, Reply) and isinstance(piece, Reply):
            text = "\n\n".join(filter(None, [last.text, piece.text]))
            piece = replace(piece, text=text, calls=last.calls + piece.calls)
        elif isinstance(last, Results) and isinstance(piece, Results):
            piece = replace(piece, results=last.results + piece.results)
        else:
            last = None
        taint = self.messages.pop().taint if last else CLEAN
        self.messages.append(replace(piece, taint=taint | piece.taint))
        self._last_is_open = True


def _plain(value: Any) -> Any:
    """JSON data, also where an application kept an SDK's objects among its dicts."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _blocks(content: Any) -> list[_Item]:
    if isinstance(content, str | None):
        return [{"type": "text", "text": content}] if content else []
    if not isinstance(content, list):
        raise TypeError(f"its content is a {type(content).__name__}, not a string or a list")
    return content


def _part(block: _Item) -> Part:
    name = block.get("title") or block.get("filename")
    match block:
        case {"type": "text" | "input_text" | "output_text"}:
            return _string(block["text"])
        case {"type": "refusal"}:
            return _string(block["refusal"])
        case {"type": "file", "file": dict(file)}:
            return _part({**file, "type": "input_file"})
        case {"source": {"type": "text", "data": str(text)}}:
            return Document(text.encode(), "text/plain", name=name)
        case {"source": {"type": "base64", "media_type": media_type, "data": data}}:
            return _file(data, media_type, name)
        case {"image_url": {"url": str(url)}} | {"image_url": str(url)} | {"file_data": str(url)}:
            header, _, data = url.partition(";base64,")
            if header.startswith("data:") and data:
                return _file(data, header.removeprefix("data:"), name)
    # It is at a URL or has a provider's id, and reading a history fetches nothing.
    log.warning("A part of type %r in history has no data to import.", block["type"])
    return f"(A part of type {block['type']} is left out, as it could not be imported.)"


def _file(data: str, media_type: str, name: str | None) -> Part:
    file = as_file(Image(b64decode(data), media_type))
    return replace(file, name=name) if isinstance(file, Document) else file


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"it has a {type(value).__name__} where a string belongs")
    return value


@cache
def _own_format() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Message)
