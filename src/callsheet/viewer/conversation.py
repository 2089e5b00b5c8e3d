"""A run as a conversation: its messages at length, and the details of any one step."""

from base64 import b64encode
from collections.abc import Iterator, Sequence

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import (
    Began,
    CallRecord,
    Compacted,
    Decided,
    Deferred,
    Finished,
    Held,
    Nested,
    Notified,
    Prompted,
    Proposed,
    Record,
    Sent,
    Settled,
)
from callsheet.messages import Image, Prompt, Reply, media_type_of
from callsheet.text import JsonObject
from callsheet.viewer.display import SCRUBBER, escaped_json, masked_arguments, truncated
from callsheet.viewer.status import decision_status
from callsheet.viewer.steps import Page, describe
from callsheet.viewer.stored_runs import StoredRun

_MESSAGE_CHARS = 5_000
_EARLIER_MESSAGES = 100
_SHOWN_IMAGES = 8
_IMAGE_BYTES = 5 * 2**20

_Part = tuple[str, str | None]  # a title and a text


def conversation(run: StoredRun, page: Page) -> JsonObject:
    """A page of steps with their texts, after the messages that the run was given as `history`."""
    began = run.records[0]
    history = began.history if isinstance(began, Began) and page.number == 1 else ()
    return {
        "earlier": [
            {"name": "Model" if isinstance(m, Reply) else "User", "text": _message(m.text)}
            for m in history[-_EARLIER_MESSAGES:]
            if isinstance(m, Prompt | Reply) and m.text
        ],
        "rows": [
            describe(run, step)
            | {"text": _message(step.text), "at": step.record.at, "files": _files(step.record)}
            for step in page.steps
        ],
    }


def detail(run: StoredRun, step_id: str) -> JsonObject:
    """The titled parts, and the images, that a click on a step opens."""
    kind, _, name = step_id.partition(":")
    content: Prompt | Finished | None
    arguments, events = [], []
    if kind == "call" and (call := run.state.calls.get(name)):
        arguments = masked_arguments(call.arguments)
        events = [event for record in run.history[name] if (event := _event(record))]
        parts, content = list(_call_parts(call)), call.result
    elif kind == "record" and name in map(str, range(len(run.records))):
        record = run.records[int(name)]
        record = record.record if isinstance(record, Nested) else record
        parts, content = list(_record_parts(record)), _prompt_in(record)
    else:
        raise UsageError(f"The run has no step {step_id!r}.")
    parts.append(("Files", ", ".join(_names(content)) if content else None))
    return {
        "arguments": arguments,
        "events": events,
        "parts": [[title, truncated(text)] for title, text in parts if text],
        "images": _data_urls(content.images) if content else [],
    }


def _event(record: CallRecord) -> tuple[float, str] | None:
    """What a person asked or answered about a call, and when."""
    match record:
        case Held():
            return record.at, f"Held because {record.reason}"
        case Decided():
            return record.at, decision_status(record).note
        case Deferred():
            return record.at, "Began to wait for its result."
        case Settled():
            return record.at, f"Settled as {record.result.outcome} by {record.by or 'someone'}."
    return None


def _call_parts(call: CallState) -> Iterator[_Part]:
    yield "Call", call.id
    yield "As sent", call.proposal.raw and SCRUBBER.text(call.proposal.raw)
    if call.was_edited:
        yield "As proposed", _masked_json(call.proposal.arguments)
    if call.decided and call.decided.arguments is not None:
        yield "Edited to", _masked_json(call.decided.arguments)
    if end := call.result:
        yield from [("Failure", end.failure), ("Note", end.note), ("Result", end.text)]


def _record_parts(record: Record) -> Iterator[_Part]:
    if prompt := _prompt_in(record):
        yield "Summary" if isinstance(record, Compacted) else "Text", prompt.text
    elif isinstance(record, Proposed):
        reply, used = record.reply, record.reply.usage
        own = (f"{call.name} {_masked_json(call.arguments)}" for call in reply.provider_calls)
        yield "Text", reply.text
        yield "Provider's calls", "\n".join(own)
        yield "Model", reply.model
        yield "Stop", reply.stop
        yield "Tokens", f"{used.input:,} in ({used.cached:,} cached), {used.output:,} out"


def _prompt_in(record: Record) -> Prompt | None:
    if isinstance(record, Compacted):
        return record.summary
    return record.prompt if isinstance(record, Prompted | Sent | Notified) else None


def _files(record: Record) -> list[str]:
    prompt = _prompt_in(record)
    return _names(prompt) if prompt else []


def _names(content: Prompt | Finished) -> list[str]:
    images = [image.media_type for image in content.images]
    return images + [document.name or document.media_type for document in content.documents]


def _data_urls(images: Sequence[Image]) -> list[str]:
    """Only formats that their bytes prove are shown, which leaves out SVG."""
    return [
        f"data:{image.media_type};base64,{b64encode(image.data).decode()}"
        for image in images[:_SHOWN_IMAGES]
        if media_type_of(image.data) and len(image.data) <= _IMAGE_BYTES
    ]


def _message(text: str) -> str:
    return truncated(text, _MESSAGE_CHARS)


def _masked_json(arguments: JsonObject) -> str:
    return escaped_json(SCRUBBER.data(arguments))
