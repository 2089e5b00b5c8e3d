"""Converse's rules that span messages, which are applied to the finished request."""

from collections import Counter
from collections.abc import Iterator

from pydantic_core import to_json

from callsheet.providers.codec import EMPTY_TEXT
from callsheet.text import JsonObject

CACHE_POINT = {"cachePoint": {"type": "default"}}

_ACKNOWLEDGEMENT = {"role": "assistant", "content": [{"text": "OK."}]}


def alternating(messages: list[JsonObject], *, text_beside_results: bool) -> list[JsonObject]:
    """The messages with roles that alternate, the user's first.

    Neighbours with one role are joined. If the second may not share a message with the first one's
    results, a short reply goes between them.
    """
    joined: list[JsonObject] = []
    if messages and messages[0]["role"] != "user":
        joined.append({"role": "user", "content": [{"text": EMPTY_TEXT}]})
    for message in messages:
        last = joined[-1] if joined else None
        if last is None or last["role"] != message["role"]:
            joined.append(message)
        elif _fit_together(last, message, text_beside_results):
            last["content"] += message["content"]
        else:
            joined += [_ACKNOWLEDGEMENT, message]
    return joined


def _fit_together(first: JsonObject, second: JsonObject, text_beside_results: bool) -> bool:
    if first["role"] != "user" or "toolResult" not in first["content"][0]:
        return True
    return text_beside_results and not any("document" in block for block in second["content"])


def number_documents(messages: list[JsonObject]) -> None:
    """No two documents in a request may have the same name."""
    taken: set[str] = set()
    copies: Counter[str] = Counter()
    for block in _blocks(messages):
        if document := block.get("document"):
            name = document["name"]
            while document["name"] in taken:
                copies[name] += 1
                document["name"] = f"{name} ({copies[name] + 1})"
            taken.add(document["name"])


def add_cache_point(messages: list[JsonObject]) -> None:
    """Ask for all that was sent to be cached. A cache point may not follow some documents."""
    if messages and "document" not in messages[-1]["content"][-1]:
        messages[-1]["content"].append(CACHE_POINT)


def calls_as_text(messages: list[JsonObject]) -> None:
    """Rewrite calls and results as text, as a request without tools may have no such blocks."""
    for message in messages:
        message["content"] = [new for block in message["content"] for new in _as_text(block)]


def _as_text(block: JsonObject) -> list[JsonObject]:
    match block:
        case {"toolUse": use}:
            return [{"text": f"(I called {use['name']} with {to_json(use['input']).decode()}.)"}]
        case {"toolResult": result}:
            parts = [
                {"text": to_json(part["json"]).decode()} if "json" in part else part
                for part in result["content"]
            ]
            return [{"text": "(The call's result:)"}, *parts]
    return [block]


def _blocks(messages: list[JsonObject]) -> Iterator[JsonObject]:
    for message in messages:
        for block in message["content"]:
            yield from block["toolResult"]["content"] if "toolResult" in block else (block,)
