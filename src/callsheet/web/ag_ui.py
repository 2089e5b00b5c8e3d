"""The AG-UI protocol: its run input, its messages and its events.

A client that has missed something is first sent a snapshot of the history, as the protocol has no
other way to correct a message.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from callsheet.messages import Image, Part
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
    StepDiscarded,
    StepEnded,
    TextAdded,
)
from callsheet.web.streams import as_json

_WAITS_FOR = {"needs_approval": "approval", "needs_browser": "browser"}
_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _Source(Body):
    type: str
    value: str
    mime_type: str = ""


class _Part(Body):
    type: str
    text: str = ""
    source: _Source | None = None

    def content(self) -> Part:
        if self.type == "text":
            return self.text
        if self.source is None or self.source.type != "data":
            raise bodies.not_inline()
        return bodies.upload(self.source.value, self.source.mime_type, None)


class _Content(Body):
    content: str | Items[_Part]

    @property
    def parts(self) -> list[_Part]:
        content = self.content
        return [_Part(type="text", text=content)] if isinstance(content, str) else content

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if part.type == "text")


class _Call(Body):
    id: str


class _Message(Body):
    id: str
    role: str
    content: Any = None  # its shape depends on the role
    tool_calls: Items[_Call] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    def read(self) -> _Content:
        return bodies.validated(_Content, {"content": self.content})


class _Resume(Body):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: JsonObject | None = None


class RunInput(Body):
    """What `HttpAgent` posts. Its `tools`, `context` and `state` are not the client's to set."""

    thread_id: bodies.ConversationId
    run_id: bodies.Id
    messages: Items[_Message]
    resume: Items[_Resume] | None = None

    def submission(self) -> Submission:
        # A cancelled interrupt is left unanswered, so its call goes on waiting.
        decisions = [
            bodies.validated(Decision, {**(entry.payload or {}), "id": entry.interrupt_id})
            for entry in self.resume or ()
            if entry.status == "resolved"
        ]
        results = {
            message.tool_call_id: BrowserResult(message.read().text, message.error)
            for message in self.messages
            if message.role == "tool" and message.tool_call_id
        }
        if not self.messages or self.messages[-1].role != "user":
            return Submission(self.thread_id, None, decisions, results)
        said = self.messages[-1].read()
        message = LastMessage(
            self.messages[-1].id, said.text, lambda: [part.content() for part in said.parts]
        )
        return Submission(self.thread_id, message, decisions, results)

    async def encoder(self, conversation: Conversation) -> "EventStream":
        return EventStream(conversation, self)


class EventStream:
    """All that happens from now until the run is at rest."""

    headers: Mapping[str, str] = {}
    trailer = b""
    is_complete = False

    def __init__(self, conversation: Conversation, request: RunInput) -> None:
        state = conversation.state
        self._conversation = conversation
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._client_ids = [
            each.id for each in request.messages if each.role in ("user", "assistant")
        ]
        open_calls = [call.id for call in state.open_calls() if call.parent is None]
        self._cursor = Cursor(conversation, len(state.transcript), open_calls)
        self._open: Kind | None = None  # the message that is being written
        self._open_calls: list[str] = []  # those whose arguments are being written
        self._reasoned_at: int | None = None  # the position of the last reasoning sent
        self._client_user_ids: set[str] | None = None  # the user's messages that the client has
        if _is_up_to_date(conversation, request.messages):
            self._client_user_ids = {request.messages[-1].id}

    def begin(self) -> Iterator[JsonObject]:
        yield {"type": "RUN_STARTED", **self._ids}

    async def prepare(self) -> None:
        if self._client_user_ids is None:
            await self._conversation.read_archive()

    def update(self) -> Iterator[JsonObject]:
        if self._client_user_ids is None:
            yield from self._first_snapshot()
        for change in self._cursor.changes():
            yield from self._events(change)

    def end(self) -> Iterator[JsonObject]:
        yield from self._close_all()
        status, pending = self._conversation.status, self._conversation.pending()
        if status == "failed":
            yield from self.fail()
            return
        # The client sends nothing more until it has answered each interrupt, so an approval
        # is one only for a caller who may decide.
        outcome: JsonObject
        if interrupts := [_interrupt(call) for call in pending if call.may_decide]:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif status == "stopped":
            outcome = {"type": "cancelled"}
        else:
            for_browser = [call.id for call in pending if call.status == "needs_browser"]
            outcome = {"type": "success", "pendingToolCallIds": for_browser}
        waiting = [
            {"toolCallId": call.id, "waitsFor": _WAITS_FOR[call.status], "data": call.data}
            for call in pending
            if call.status in _WAITS_FOR
        ]
        yield {"type": "CUSTOM", "name": "waiting", "value": waiting}
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}

    def fail(self) -> Iterator[JsonObject]:
        yield {"type": "RUN_ERROR", "message": FAILED}

    def _first_snapshot(self) -> Iterator[JsonObject]:
        snapshot = self._snapshot()
        ours = [each["id"] for each in snapshot["messages"] if each["role"] != "tool"]
        # The client adds the messages that it lacks at the end, whatever their place.
        known = set(ours)
        held = [message_id for message_id in self._client_ids if message_id in known]
        if held != ours[: len(held)]:
            yield {"type": "MESSAGES_SNAPSHOT", "messages": []}
        yield snapshot

    def _snapshot(self) -> JsonObject:
        conversation, position = self._conversation, self._cursor.position
        entries = conversation.entries()
        sent = (e for e in entries if isinstance(e, UserMessage) or e.position < position)
        messages = messages_of(conversation, sent)
        self._client_user_ids = {message["id"] for message in messages}
        draft = conversation.follower.live.drafts.get(position)
        if self._reasoned_at == position or (draft and draft.reasoning):
            # The client keeps any reasoning that a snapshot does not name, and would add to it.
            messages.append({"id": f"reasoning-{position}", "role": "reasoning", "content": ""})
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    def _events(self, change: Change) -> Iterator[JsonObject]:
        match change:
            case TextAdded(kind, text):
                yield from self._write(kind, text)
            case ArgumentsAdded(call_id, name, text, is_first):
                if is_first:
                    yield from self._start_call(call_id, name)
                yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": text}
            case CallChanged(call, is_new):
                yield from self._call_events(call, is_new)
            case StepEnded():
                yield from self._close_all()
            case StepDiscarded():
                snapshot = self._snapshot()
                yield from self._close_all()
                yield snapshot
            case UserMessage() if change.id not in (self._client_user_ids or ()):
                yield self._snapshot()

    def _write(self, kind: Kind, text: str) -> Iterator[JsonObject]:
        message = self._message(kind)
        if self._open != kind:
            yield from self._close_message()
            self._open = kind
            if kind == "text":
                yield {"type": "TEXT_MESSAGE_START", **message, "role": "assistant"}
            else:
                self._reasoned_at = self._cursor.position
                yield {"type": "REASONING_START", **message}
                yield {"type": "REASONING_MESSAGE_START", **message, "role": "reasoning"}
        yield {"type": f"{kind.upper()}_MESSAGE_CONTENT", **message, "delta": text}

    def _call_events(self, call: ShownCall, is_new: bool) -> Iterator[JsonObject]:
        if is_new:
            if call.id not in self._open_calls:
                yield from self._start_call(call.id, call.name)
                yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": _arguments(call)}
            self._open_calls.remove(call.id)
            yield {"type": "TOOL_CALL_END", "toolCallId": call.id}
        if result := _result(call):
            fields = {"messageId": result["id"], "content": result["content"], "role": "tool"}
            yield {"type": "TOOL_CALL_RESULT", "toolCallId": call.id, **fields}

    def _start_call(self, call_id: str, name: str) -> Iterator[JsonObject]:
        yield from self._close_message()
        self._open_calls.append(call_id)
        state = self._conversation.state
        call = state.calls.get(call_id)
        position = [call, *state.ancestors(call)][-1].turn if call else self._cursor.position
        fields = {"toolCallName": name, "parentMessageId": f"reply-{position}"}
        yield {"type": "TOOL_CALL_START", "toolCallId": call_id, **fields}

    def _close_message(self) -> Iterator[JsonObject]:
        if self._open:
            yield {"type": f"{self._open.upper()}_MESSAGE_END", **self._message(self._open)}
        if self._open == "reasoning":
            yield {"type": "REASONING_END", **self._message("reasoning")}
        self._open = None

    def _close_all(self) -> Iterator[JsonObject]:
        yield from self._close_message()
        while self._open_calls:
            yield {"type": "TOOL_CALL_END", "toolCallId": self._open_calls.pop()}

    def _message(self, kind: Kind) -> JsonObject:
        return {"messageId": f"{'reply' if kind == 'text' else kind}-{self._cursor.position}"}


def _is_up_to_date(conversation: Conversation, held: list[_Message]) -> bool:
    """Whether a client has seen the last answer whole, and adds only a new text to it."""
    state, position = conversation.state, len(conversation.state.transcript) - 1
    if len(held) < 2 or position < 0 or conversation.status == "running" or state.inbox:
        return False
    answer, question, last = held[-2], held[-1], conversation.entry_at(position)
    calls = {call.id for message in held for call in message.tool_calls or ()}
    unanswered = calls - {message.tool_call_id for message in held}
    return (
        isinstance(last, Step)
        and not last.reply.calls
        and (answer.id, answer.content) == (f"reply-{position}", last.reply.text)
        and unanswered == {call.id for call in state.open_calls()}
        # A snapshot puts a link in place of an upload, which would otherwise be sent every time.
        and (question.role, type(question.content)) == ("user", str)
        and question.id not in state.message_ids
    )


def messages_of(
    conversation: Conversation, entries: Iterable[UserMessage | Step]
) -> list[JsonObject]:
    """The history, as the messages that the streams have built in the client."""
    messages: list[JsonObject] = []
    for entry in entries:
        if isinstance(entry, UserMessage):
            content = _user_content(conversation, entry)
            messages.append({"id": entry.id, "role": "user", "content": content})
        else:
            calls = [conversation.show(call) for call in conversation.calls_of(entry)]
            reply: JsonObject = {"id": f"reply-{entry.position}", "role": "assistant"}
            if entry.reply.text:
                reply["content"] = entry.reply.text
            if calls:
                reply["toolCalls"] = list(map(_tool_call, calls))
            if entry.reply.text or calls:
                messages += [reply, *filter(None, map(_result, calls))]
    return messages


def _user_content(conversation: Conversation, message: UserMessage) -> str | list[JsonObject]:
    if not (message.prompt.images or message.prompt.documents):
        return message.prompt.text
    content: list[JsonObject] = []
    for part in conversation.parts_of(message):
        if isinstance(part, str):
            content.append({"type": "text", "text": part})
        else:
            file, url = part
            source = {"type": "url", "value": url, "mimeType": file.media_type}
            kind = "image" if isinstance(file, Image) else "document"
            content.append({"type": kind, "source": source})
    return content


def _tool_call(call: ShownCall) -> JsonObject:
    function = {"name": call.name, "arguments": _arguments(call)}
    return {"id": call.id, "type": "function", "function": function}


def _arguments(call: ShownCall) -> str:
    return as_json(call.arguments).decode()


def _result(call: ShownCall) -> JsonObject | None:
    message = {"id": f"result-{call.id}", "role": "tool", "toolCallId": call.id}
    if call.error:
        return message | {"content": call.error, "error": call.error}
    if call.status != "ok":
        return None
    text = call.value if isinstance(call.value, str) else as_json(call.value).decode()
    return message | {"content": text}


def _interrupt(call: ShownCall) -> JsonObject:
    return {
        "id": call.approval_id,
        "reason": "tool_call",
        "message": call.reason,
        "toolCallId": call.id,
        "responseSchema": _DECISION_SCHEMA,
        "metadata": {"arguments": call.arguments},
    }
