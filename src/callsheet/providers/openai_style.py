"""Encoding that the Chat Completions and Responses codecs share."""

from base64 import b64encode

from pydantic_core import to_json

from callsheet.messages import File, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.text import JsonObject, clean_json


def choice_fields(choice: Choice, tool_choice: str | JsonObject) -> JsonObject:
    """`tool_choice` is `choice` as the protocol spells it. Defaults are left out."""
    fields: JsonObject = {} if choice.parallel else {"parallel_tool_calls": False}
    return fields if tool_choice == "auto" else fields | {"tool_choice": tool_choice}


def replayed_arguments(call: ToolCall, sent: object) -> str:
    """A call's arguments for the history: the server's exact text, unless it needed repair."""
    if isinstance(sent, str) and sent.lstrip().startswith("{") and not (call.fault or call.repairs):
        return sent
    return to_json(clean_json(call.arguments)).decode()


def result_text(result: ToolResult) -> str:
    """A result's text. Neither protocol has an error flag, so a failure must say so itself."""
    unmarked = result.is_error and not result.text.startswith("Error")
    return f"Error: {result.text}" if unmarked else result.text


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{b64encode(file.data).decode()}"
