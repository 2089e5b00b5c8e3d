"""Tools and results in the protocol's terms."""

import json
from base64 import b64encode
from urllib.parse import quote

from mcp import types

from callsheet.journal.records import Finished
from callsheet.providers.media import file_name
from callsheet.runtime.config import composite_of
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool


async def published(tool: Tool, catalog: Catalog) -> types.Tool:
    effect = tool.options.effect
    return types.Tool(
        name=catalog.wire_name(tool),
        description=tool.description,
        input_schema={**tool.parameters, "type": "object"},
        annotations=types.ToolAnnotations(
            read_only_hint=effect == "read",
            destructive_hint=effect != "read",
            # A script or a sub-agent is safe to resume, but a second call does its writes again.
            idempotent_hint=effect == "read" or (effect == "idempotent" and not composite_of(tool)),
            open_world_hint=await _reaches_untrusted(tool),
        ),
    )


async def _reaches_untrusted(tool: Tool) -> bool:
    """Whether it is untrusted, or can call a tool that is."""
    unseen, opened = [tool], set()
    while unseen:
        tool = unseen.pop()
        if tool.options.untrusted:
            return True
        if (inner := composite_of(tool)) and inner.config not in opened:
            opened.add(inner.config)
            unseen += (await inner.config.view()).given.tools
    return False


def result(end: Finished) -> types.CallToolResult:
    """The whole result: what fits a context window is for the client to decide."""
    texts = [types.TextContent(text=text) for text in (end.note, end.text) if text]
    images = [
        types.ImageContent(data=b64encode(image.data).decode(), mime_type=image.media_type)
        for image in end.images
    ]
    documents = [
        types.EmbeddedResource(
            resource=types.BlobResourceContents(
                uri=f"attachment:{quote(file_name(document))}",
                blob=b64encode(document.data).decode(),
                mime_type=document.media_type,
            )
        )
        for document in end.documents
    ]
    answer = types.CallToolResult(
        content=[*texts, *images, *documents], is_error=end.outcome != "ok"
    )
    if end.is_json and isinstance(value := json.loads(end.text), dict):
        answer.structured_content = value  # revisions before 2026 allow nothing but an object
    return answer


def refusal(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
