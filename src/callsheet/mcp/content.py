"""Converts the result of an MCP call to a tool's return value."""

import base64
import json
from typing import Any

import mcp_types as types

from callsheet.messages import Document, Image, Part
from callsheet.tools.results import Result, as_text, simplify

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def value_of(result: types.CallToolResult) -> Any:
    """The result's content as a Python value: one part as it is, and several as a list.

    Servers often repeat their structured content as text. The repeats are dropped.
    """
    parts = [_part(block) for block in result.content]
    data = result.structured_content
    if data is None:
        return _joined(parts)
    if not all(isinstance(block, types.TextContent) for block in result.content):
        return Result(_joined(parts), data)  # it would repeat the media as base64
    # SDKs wrap a plain value in an object of one key, and repeat each item of a list as text.
    inner = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    if parts == [inner]:
        return inner
    repeats = [data, inner, *(inner if isinstance(inner, list) else ())]
    return _joined([data, *(p for p in parts if p not in repeats and _parsed(p) not in repeats)])


def error_text(result: types.CallToolResult) -> str:
    """The message of a result that has `isError` set."""
    plain, _ = simplify(value_of(result))
    return as_text(plain) if plain else "The tool failed and gave no reason."


def _joined(parts: list[Any]) -> Any:
    if all(isinstance(part, str) for part in parts):
        return "\n".join(parts)
    return parts[0] if len(parts) == 1 else parts


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: types.ContentBlock) -> Part:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _media(block.data, block.mime_type)
        case types.ResourceLink():
            return f"[resource {block.name}: {block.uri}] {block.description or ''}".rstrip()
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    return _media(resource.blob, resource.mime_type or "binary")


def _media(encoded: str, media_type: str) -> Part:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[{media_type} data that is not valid base64]"
    if media_type in _IMAGE_TYPES:
        return Image(data, media_type)
    document = Document(data, media_type)
    if document.media_type == "application/pdf" or document.text is not None:
        return document
    return f"[{len(data)} bytes of {media_type} data, not shown]"
