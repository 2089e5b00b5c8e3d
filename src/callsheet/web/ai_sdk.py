"""The Vercel AI SDK's protocol: its chat request, its UI messages and their stream.

A stream is one assistant message: all that the model does between two of the user's messages.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pydantic import Field
from starlette.exceptions import HTTPException

from callsheet.messages import Document, Part
from callsheet.text import JsonObject
from callsheet.web import bodies
from callsheet.web.bodies import Body, BrowserResult, Decision, Items, LastMessage, Submission
from callsheet.web.conversation import FAILED, Conversation, ShownCall, Step, UserMessage
from callsheet.web.cursor import (
    ArgumentsAdded,
    CallChanged,
    Change,
    Cursor,
    Kind,
    StepBegan,
    StepDiscarded,
    StepEnded,
    TextAdded,
)

_ANSWER = ":answer"  # an assistant message has the id of the user's before it, and then this


class _Part(Body):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    output: Any = None
    error_text: str | None = None
    approval: Any = None

    def content(self) -> Part:
        if self.type == "text":
            return self.text
        header, _, data = self.url.partition(",")
        if not (header.startswith("data:") and header.endswith(";base64")):
            raise bodies.not_inline()
        return bodies.upload(data, self.media_type, self.filename)


class _Message(Body):
    id: str
    role: str
    parts: Items[_Part]


class ChatRequest(Body):
    """What `DefaultChatTransport` posts."""

    id: bodies.ConversationId
    messages: Items[_Message] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None

    @property
    def subject(self) -> _Message:
        """The user's new message, or the assistant's in which the client has answered calls."""
        named = (message for message in self.messages if message.id == self.message_id)
        return next(named, self.messages[-1])

    def submission(self) -> Submission:
        subject = self.subject
        results = {
            part.tool_call_id: BrowserResult(part.output, part.error_text)
            for message in self.messages
            for part in message.parts
            if part.tool_call_id and part.state in ("output-available", "output-error")
        }
        if subject.role == "user":
            parts = [part for part in subject.parts if part.type in ("text", "file")]
            text = "\n\n".join(part.text for part in parts if part.type == "text")
            message = LastMessage(subject.id, text, lambda: [part.content() for part in parts])
            is_retry = self.trigger == "regenerate-message"
            return Submission(self.id, message, results=results, is_retry=is_retry)
        answered = [part for part in subject.parts if part.state == "approval-responded"]
        decisions = [bodies.validated(Decision, part.approval) for part in answered]
        return Submission(self.id, None, decisions, results)

    async def encoder(self, conversation: Conversation) -> "MessageStream":
        subject = self.subject
        if subject.role == "user":
            return MessageStream(conversation, subject.id)
        question = subject.id.removesuffix(_ANSWER)
        if not await conversation.find_message(question):
            raise HTTPException(400, "The last message is neither the user's nor the server's.")
        steps = sum(part.type == "step-start" for part in subject.parts)
        return MessageStream(conversation, question, steps_held=steps)


class MessageStream:
    """The answer to the user's message `question`, but for the steps that the client holds."""

    headers: Mapping[str, str] = {"x-vercel-ai-ui-message-stream": "v1"}
    trailer = b"data: [DONE]\n\n"

    def __init__(self, conversation: Conversation, question: str, steps_held: int = 0) -> None:
        self._conversation = conversation
        self._question = question
        self._steps_held = steps_held
        self._cursor: Cursor | None = None
        self._open: Kind | None = None  # the part that is being written
        self._inputs: dict[str, JsonObject] = {}
        self._approvals: set[str] = set()
        self._last_step: set[str] = set()  # the ids of its calls
        self._waited = [call.id for call in conversation.state.open_calls()]

    @property
    def is_complete(self) -> bool:
        cursor = self._cursor
        return bool(cursor and cursor.has_reached_next_turn and not cursor.has_calls_under_way)

    def begin(self) -> Iterator[JsonObject]:
        yield {"type": "start", "messageId": self._question + _ANSWER}

    async def prepare(self) -> None:
        self._cursor = self._cursor or await self._find_answer()

    def update(self) -> Iterator[JsonObject]:
        for change in self._cursor.changes() if self._cursor else ():
            yield from self._chunks(change)

    def end(self) -> Iterator[JsonObject]:
        yield from self._close_part()
        # A stream cannot change another message, so the page is told how its calls ended.
        calls = self._conversation.state.calls
        for call in (calls[key] for key in self._waited if key not in self._inputs):
            if call.result and call.parent is None:
                part = _tool_part(self._conversation.show(call))
                yield {"type": "data-call", "data": part, "transient": True}
        status = "done" if self.is_complete else self._conversation.status
        if status == "failed":
            yield from self.fail()
        else:
            reasons = {"done": "stop", "waiting": "tool-calls", "stopped": "interrupted"}
            yield {"type": "finish", "finishReason": reasons[status]}

    def fail(self) -> Iterator[JsonObject]:
        yield {"type": "error", "errorText": FAILED}

    async def _find_answer(self) -> Cursor | None:
        """A cursor after what the client holds, once the run has read the question."""
        conversation = self._conversation
        question = await conversation.find_message(self._question)
        if question is None or question.position is None:
            return None
        held: list[Step] = []
        for position in range(question.position + 1, len(conversation.state.transcript)):
            entry = conversation.entry_at(position)
            if isinstance(entry, UserMessage) or len(held) == self._steps_held:
                break
            if entry:
                held.append(entry)
        calls = [conversation.show(call) for step in held for call in conversation.calls_of(step)]
        self._inputs = {call.id: call.arguments for call in calls}
        self._last_step = {call.id for step in held[-1:] for call in conversation.calls_of(step)}
        start = held[-1].position if held else question.position
        return Cursor(conversation, start + 1, self._inputs, is_one_turn=True)

    def _chunks(self, change: Change) -> Iterator[JsonObject]:
        match change:
            case TextAdded(kind, text):
                if self._open != kind:
                    yield from self._close_part()
                    yield {"type": f"{kind}-start", "id": kind}
                    self._open = kind
                yield {"type": f"{kind}-delta", "id": kind, "delta": text}
            case ArgumentsAdded(call_id, name, text, is_first):
                if is_first:
                    yield from self._close_part()
                    start = {"toolCallId": call_id, "toolName": name, "providerExecuted": True}
                    yield {"type": "tool-input-start", **start}
                yield {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": text}
            case CallChanged(call, is_new):
                if is_new:
                    self._last_step.add(call.id)
                yield from self._call_chunks(call)
            case StepBegan():
                self._last_step.clear()
                yield {"type": "start-step"}
            case StepEnded():
                yield from self._close_part()
                yield {"type": "finish-step"}
            case StepDiscarded():
                self._open = None
                yield {"type": "reset-step"}

    def _call_chunks(self, call: ShownCall) -> Iterator[JsonObject]:
        part, ids = _tool_part(call), {"toolCallId": call.id}
        is_asked = call.status in ("needs_approval", "needs_browser")
        is_changed = is_asked and self._inputs.get(call.id) != call.arguments
        # For a call of an earlier step, the client would take this chunk for another call.
        waits_after_approval = (
            call.status == "open" and call.approval_id and call.id in self._last_step
        )
        # This chunk is also what makes the client call `onToolCall`.
        is_for_browser = call.status == "needs_browser"
        if call.id not in self._inputs or is_changed or waits_after_approval or is_for_browser:
            self._inputs[call.id] = call.arguments
            fields = _pick(part, "input", "providerExecuted", "toolMetadata")
            yield {"type": "tool-input-available", **ids, "toolName": call.name, **fields}
        if approval := part.get("approval"):
            request = {"approvalId": approval["id"]}
            if approval["id"] not in self._approvals:
                self._approvals.add(approval["id"])
                why = {"reason": call.reason} if call.reason else {}
                details = {"approvalDescriptor": approval["descriptor"], **why}
                yield {"type": "tool-approval-request", **request, **ids, **details}
            if "approved" in approval:
                yield {"type": "tool-approval-response", **request, **_pick(approval, "approved")}
        if part["state"] == "output-denied":
            yield {"type": "tool-output-denied", **ids}
        elif part["state"].startswith("output-"):
            fields = _pick(part, "output", "errorText", "providerExecuted")
            yield {"type": f"tool-{part['state']}", **ids, **fields}

    def _close_part(self) -> Iterator[JsonObject]:
        if self._open:
            yield {"type": f"{self._open}-end", "id": self._open}
            self._open = None


def messages_of(
    conversation: Conversation, entries: Iterable[UserMessage | Step]
) -> list[JsonObject]:
    """The history, as the `UIMessage`s that the streams have built in the client."""
    messages: list[JsonObject] = []
    for entry in entries:
        if isinstance(entry, UserMessage):
            parts = list(_user_parts(conversation, entry))
            messages.append({"id": entry.id, "role": "user", "parts": parts})
            continue
        if not messages or messages[-1]["role"] == "user":
            question = messages[-1]["id"] if messages else ""
            messages.append({"id": question + _ANSWER, "role": "assistant", "parts": []})
        parts = messages[-1]["parts"]
        parts.append({"type": "step-start"})
        if entry.reply.text:
            parts.append({"type": "text", "text": entry.reply.text, "state": "done"})
        parts += [_tool_part(conversation.show(call)) for call in conversation.calls_of(entry)]
    return messages


def _user_parts(conversation: Conversation, message: UserMessage) -> Iterator[JsonObject]:
    for part in conversation.parts_of(message):
        if isinstance(part, str):
            yield {"type": "text", "text": part}
        else:
            file, url = part
            name = {"filename": file.name} if isinstance(file, Document) and file.name else {}
            yield {"type": "file", "mediaType": file.media_type, "url": url, **name}


def _tool_part(call: ShownCall) -> JsonObject:
    part: JsonObject = {
        "type": f"tool-{call.name}",
        "toolCallId": call.id,
        "input": call.arguments,
        # The SDK's word for a call that the client is neither to run nor to send the result of.
        "providerExecuted": call.status != "needs_browser",
    }
    approval = {"id": call.approval_id, "descriptor": {"mayDecide": call.may_decide}}
    match call.status:
        case "needs_approval":
            why = {"requestReason": call.reason} if call.reason else {}
            return part | {"state": "approval-requested", "approval": approval | why}
        case "approved":
            return part | {"state": "approval-responded", "approval": approval | {"approved": True}}
        case "denied" if call.approval_id:
            return part | {"state": "output-denied", "approval": approval | {"approved": False}}
        case "needs_browser":
            return part | {"state": "input-available", "toolMetadata": {"data": call.data}}
        case "open":
            return part | {"state": "input-available"}
        case "ok":
            return part | {"state": "output-available", "output": call.value}
    return part | {"state": "output-error", "errorText": call.error}


def _pick(source: JsonObject, *keys: str) -> JsonObject:
    return {key: source[key] for key in keys if key in source}
