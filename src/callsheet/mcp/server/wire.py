"""Tools, results and errors in the protocol's terms, as JSON."""

import json
from base64 import b64encode
from urllib.parse import quote

from mcp import types
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, ValidationError

from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished
from callsheet.mcp.faults import RequestFailed
from callsheet.policy.scrub.scrubber import Reveal, Scrubber, ScrubberChain
from callsheet.providers.media import file_name
from callsheet.runtime.config import composite_of
from callsheet.text import JsonObject
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool

SCRUBBER = ScrubberChain([Scrubber()])


def dumped(message: BaseModel) -> JsonObject:
    return message.model_dump(by_alias=True, mode="json", exclude_none=True)


async def published(tool: Tool, catalog: Catalog) -> JsonObject:
    """A tool's entry in the list, with the annotations that its declaration implies."""
    effect = tool.options.effect
    entry = types.Tool(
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
    return dumped(entry)


def republished(entry: JsonObject, definition: JsonObject, is_modern: bool) -> JsonObject:
    """The entry of another server's tool, with all else that the server says of it."""
    try:
        own = dumped(types.Tool.model_validate(definition | {"inputSchema": entry["inputSchema"]}))
    except ValidationError:  # a host would refuse the whole list
        return entry
    own.pop("execution", None)  # a call cannot be run as a task
    if not is_modern and own.get("outputSchema", {}).get("type") != "object":
        own.pop("outputSchema", None)
    hints = own.get("annotations", {})
    kept = {name: hints[name] for name in ("title", "destructiveHint") if name in hints}
    return own | entry | {"annotations": entry["annotations"] | kept}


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


def result(call: CallState, original: types.Result | None, is_upstream: bool) -> JsonObject:
    """An ended call's whole result: what fits a context window is for the host to decide.

    Another server's result is passed on as that server gave it, but masked. It is `original` if the
    call has just run, and is in the journal if the call is answered from an earlier one.
    """
    end = call.result
    assert end is not None
    expected = {"ok": False, "error": True}.get(end.outcome)
    if isinstance(original, types.CallToolResult) and original.is_error is expected:
        answer = masked(original, call.started.reveal if call.started else False)
    elif is_upstream and end.has_data and end.value:
        _, answer = json.loads(end.value).values()
    else:
        answer = _rendered(end)
    if end.note:
        answer["content"] = [dumped(types.TextContent(text=end.note)), *answer["content"]]
    return answer


def masked(original: types.Result, reveal: Reveal = False) -> JsonObject:
    """Another server's result, as ours."""
    answer = SCRUBBER.data(without_server_info(original), reveal)
    assert isinstance(answer, dict)
    return answer


def without_server_info(original: types.Result) -> JsonObject:
    """A result without the name of the server that gave it, so that the SDK puts in ours."""
    answer = dumped(original)
    answer.get("_meta", {}).pop(types.SERVER_INFO_META_KEY, None)
    return answer


def for_legacy_host(answer: JsonObject) -> JsonObject:
    """Revisions before 2026 allow nothing but an object as structured content."""
    if not isinstance(answer.get("structuredContent", {}), dict):
        del answer["structuredContent"]
    return answer


def refusal(text: str) -> JsonObject:
    return dumped(types.CallToolResult(content=[types.TextContent(text=text)], is_error=True))


def error(failure: RequestFailed) -> MCPError:
    """Another server's own error, masked, or else why it gave none."""
    own = failure.answer or types.ErrorData(code=types.INTERNAL_ERROR, message="")
    return MCPError(own.code, SCRUBBER.text(str(failure)), SCRUBBER.data(own.data))


def _rendered(end: Finished) -> JsonObject:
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
        content=[types.TextContent(text=end.text), *images, *documents],
        is_error=end.outcome != "ok",
    )
    if end.is_json and isinstance(value := json.loads(end.text), dict):
        answer.structured_content = value
    return dumped(answer)
