"""What the output items of a response say. Items of unknown types say nothing, and are kept."""

from collections.abc import Iterable, Iterator

from callsheet.messages import CLEAN, ProviderCall, Taint, ToolCall
from callsheet.providers.arguments import argument_text, parse_call
from callsheet.text import JsonObject


def is_call(item: JsonObject) -> bool:
    """Whether the item is a call that the provider leaves to the application."""
    if item["type"] == "tool_search_call":
        return item.get("execution") == "client"
    return bool(item["type"] == "function_call")


def call_of(item: JsonObject, *, cut_off: bool = False) -> ToolCall:
    """A result names its call by `call_id`. The item's `id` is another thing."""
    return parse_call(
        item.get("call_id") or "",
        "tool_search" if item["type"] == "tool_search_call" else item.get("name") or "",
        argument_text(item.get("arguments")),
        cut_off=cut_off or item.get("status") == "incomplete",
    )


def text_of(items: Iterable[JsonObject]) -> str:
    return "".join(part["text"] for part in _message_parts(items, "output_text"))


def reasoning_of(items: Iterable[JsonObject]) -> str:
    return "\n\n".join(
        part["text"]
        for item in items
        if item["type"] == "reasoning"
        for part in (*(item.get("content") or ()), *(item.get("summary") or ()))
        if part.get("text")
    )


def refuses(items: Iterable[JsonObject]) -> bool:
    return any(_message_parts(items, "refusal"))


def provider_calls_of(items: Iterable[JsonObject]) -> tuple[ProviderCall, ...]:
    return tuple(call for item in items if (call := _provider_call(item)))


def taint_of(items: Iterable[JsonObject]) -> Taint:
    """A server that searches unasked may leave no trace of it but citations."""
    for item in items:
        if item["type"] == "mcp_call":
            return Taint(untrusted=item.get("name") or "mcp")
        if item["type"] == "web_search_call" or _cites_the_web(item):
            return Taint(untrusted="web_search")
    return CLEAN


def _provider_call(item: JsonObject) -> ProviderCall | None:
    match item["type"]:
        case "web_search_call":
            name, arguments = "web_search", item.get("action") or {}
        case "code_interpreter_call" | "program":
            name, arguments = "code_execution", {"code": item.get("code") or ""}
        case "file_search_call":
            name, arguments = "file_search", {"queries": item.get("queries") or []}
        case "tool_search_call" if not is_call(item):
            name, arguments = "tool_search", call_of(item).arguments
        case "mcp_call":
            name, arguments = item.get("name") or "mcp", call_of(item).arguments
        case _:
            return None
    return ProviderCall(item.get("id") or "", name, arguments)


def _cites_the_web(item: JsonObject) -> bool:
    return any(
        annotation.get("type") == "url_citation"
        for part in _message_parts([item], "output_text")
        for annotation in part.get("annotations") or ()
    )


def _message_parts(items: Iterable[JsonObject], kind: str) -> Iterator[JsonObject]:
    for item in items:
        if item["type"] == "message":
            yield from (part for part in item.get("content") or () if part["type"] == kind)
