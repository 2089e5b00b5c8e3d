"""A run as one caller may see it. Whatever reaches a client comes through here.

That leaves out the instructions, the runtime's own messages to the model, the text of errors,
unmasked values, and the calls inside a script or a sub-agent unless they have to wait.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias
from urllib.parse import quote

from callsheet.concurrency.threads import in_thread
from callsheet.journal.calls import CallState, Phase, stored_content
from callsheet.journal.state import RunState
from callsheet.journal.summary import QUEUED, RunSummary
from callsheet.messages import File, Prompt, Reply
from callsheet.runtime.loop import NO_MESSAGE, STOPPED
from callsheet.text import JsonObject
from callsheet.tools.catalog import Catalog
from callsheet.web.following import Follower

Status: TypeAlias = Literal["running", "waiting", "done", "stopped", "failed"]
CallStatus: TypeAlias = Literal[
    "open",  # the server has it, or waits for a result that is not the client's to give
    "needs_approval",
    "approved",  # only while the run is being advanced
    "needs_browser",
    "ok",
    "error",
    "denied",
    "skipped",
    "unknown",
]

FAILED = "The assistant could not finish its answer. Try again."

_UNSENT = "message-"  # begins the id of a prompt that was given to `resume`, and so has none

_ERRORS: dict[CallStatus, str] = {
    "error": "The call failed.",
    "denied": "The call was denied.",
    "skipped": "The call was not run.",
    "unknown": "It is not known whether the call took effect.",
}


@dataclass(frozen=True, slots=True)
class UserMessage:
    """What a user said. Its `position` in the transcript is `None` until the run has read it."""

    id: str
    prompt: Prompt
    position: int | None


@dataclass(frozen=True, slots=True)
class Step:
    """One reply of the model, and its position in the transcript."""

    position: int
    reply: Reply


@dataclass(frozen=True, slots=True)
class Page:
    """A part of the history, and the id of its first message if there is more before that."""

    entries: list[UserMessage | Step]
    next: str | None


@dataclass(frozen=True, slots=True)
class ShownCall:
    """A call as a client is shown it.

    Attributes:
        approval_id: Names its latest request for approval, so that an answer fits no other.
        reason: Why it needs approval, if the caller may decide on it.
        data: What a browser's tool gave to `Pending`.
    """

    id: str
    name: str
    arguments: JsonObject
    status: CallStatus
    value: Any
    error: str | None
    approval_id: str | None
    reason: str | None
    data: Any

    @property
    def may_decide(self) -> bool:
        return self.reason is not None


class Conversation:
    """The follower's run, for the caller of one request.

    Args:
        reviewer_of: Who the caller is as the reviewer of a call, or `None` if they may not decide.
        url: The path under which this conversation's routes are.
    """

    def __init__(
        self,
        follower: Follower,
        catalog: Catalog,
        browser_tools: Collection[str],
        reviewer_of: Callable[[RunState, CallState], Awaitable[str | None]],
        url: str,
    ) -> None:
        self.id = follower.run_id
        self.follower = follower
        self._catalog = catalog
        self._browser_tools = browser_tools
        self.reviewer_of = reviewer_of
        self._reviewers: dict[str, str | None] = {}  # by approval id
        self._url = url

    @property
    def state(self) -> RunState:
        return self.follower.state

    @property
    def status(self) -> Status:
        ended = self.state.ended
        if self.follower.is_active:
            return "running"
        if self.follower.is_stuck or ended is None:
            return "failed"
        return _shown_status(ended.status, ended.reason)

    async def load_permissions(self) -> None:
        """Find out which of the calls that now wait the caller may decide on."""
        while unasked := [c for c in self._held() if approval_id(c) not in self._reviewers]:
            asked = approval_id(unasked[0])
            self._reviewers[asked] = await self.reviewer_of(self.state, unasked[0])

    def entry_at(self, position: int) -> UserMessage | Step | None:
        """What the transcript has at a position, unless that is only for the model."""
        message = self.state.transcript[position]
        if isinstance(message, Reply):
            return Step(position, message)
        if isinstance(message, Prompt) and message.origins is None:
            message_id = self.state.prompt_ids.get(position) or f"{_UNSENT}{position}"
            return UserMessage(message_id, message, position)
        return None

    def entries(self, start: int = 0, end: int | None = None) -> Iterator[UserMessage | Step]:
        """Those between two positions. With no `end`, the messages that are unread come last."""
        positions = range(len(self.state.transcript))[start:end]
        yield from filter(None, map(self.entry_at, positions))
        if end is None:
            yield from self._unread()

    async def read_archive(self) -> None:
        """Fetch what lies before the run's checkpoint, or its first use would block the server."""
        if self.state.transcript.offset:
            await in_thread(self.state.transcript.older)

    async def latest_messages(self) -> AsyncIterator[UserMessage]:
        """The user's messages, newest first. Only as much of the history is read as is taken."""
        unread, length = self._unread(), len(self.state.transcript)
        for message in reversed(unread):
            yield message
        for position in reversed(range(length)):
            if position == self.state.transcript.offset - 1:
                await self.read_archive()
            if isinstance(entry := self.entry_at(position), UserMessage):
                yield entry

    async def find_message(self, message_id: str) -> UserMessage | None:
        if message_id in self.state.message_ids or message_id.startswith(_UNSENT):
            async for message in self.latest_messages():
                if message.id == message_id:
                    return message
        return None

    async def last_message(self) -> UserMessage | None:
        return await anext(self.latest_messages(), None)

    async def page(self, limit: int | None, before: UserMessage | None) -> Page:
        """The user's last `limit` messages before one, with their answers."""
        end = len(self.state.transcript)
        if before and before.position is not None:
            end = before.position
        first, count = None, 0
        async for message in self.latest_messages():
            count += message.position is not None and message.position < end
            if count == limit:
                first = message
                break
        start = (first and first.position) or 0
        entries = list(self.entries(start, end if before else None))
        return Page(entries, first.id if first and start else None)

    def calls_of(self, step: Step) -> Iterator[CallState]:
        """A reply's calls. Those of a `history` that the run was given are not its own."""
        for sent in step.reply.calls:
            if call := self.state.calls.get(sent.id):
                yield call
                yield from self.calls_inside(call)

    def calls_inside(self, call: CallState) -> Iterator[CallState]:
        for inner in self.state.inside(call.id):
            if inner.held or self._is_for_browser(inner):
                yield inner

    def pending(self) -> list[ShownCall]:
        return [self.show(call) for call in self.state.pending]

    def status_of(self, call: CallState) -> CallStatus:
        if call.result:
            return call.result.outcome
        match call.phase:
            case Phase.AWAITING_APPROVAL:
                return "needs_approval"
            case Phase.DENIED:
                return "denied"
            case Phase.AWAITING_RESULT if self._is_for_browser(call):
                return "needs_browser"
        # The AI SDK posts an approved call again whenever a stream ends with one.
        return "approved" if call.decided and self.follower.is_active else "open"

    def name_of(self, call: CallState) -> str:
        tool = None if call.binding else self._catalog.find(call.proposal.name)
        return tool.full_name if tool else call.tool_name

    def show(self, call: CallState) -> ShownCall:
        status = self.status_of(call)
        request = approval_id(call) if call.held else None
        may_decide = status == "needs_approval" and self._reviewers.get(request or "") is not None
        # A reviewer and a browser need the arguments that are to run, which hooks may have set.
        bound = call.started if self._is_for_browser(call) else call.held
        return ShownCall(
            call.id,
            self.name_of(call),
            bound.binding.arguments if bound else call.proposal.arguments,
            status,
            value=stored_content(call.result),
            error=_ERRORS.get(status),
            approval_id=request,
            reason=call.held.reason if call.held and may_decide else None,
            data=call.deferred.data if call.deferred and status == "needs_browser" else None,
        )

    def parts_of(self, message: UserMessage) -> Iterator[str | tuple[File, str]]:
        """A message's texts and, each with the path that serves it, its files."""
        for index, part in enumerate(message.prompt.parts):
            path = f"{self._url}/files/{index}?message={quote(message.id, safe='')}"
            yield part if isinstance(part, str) else (part, path)

    def _unread(self) -> list[UserMessage]:
        return [UserMessage(key, prompt, None) for key, prompt in self.state.inbox.items()]

    def _held(self) -> list[CallState]:
        return [call for call in self.state.pending if call.phase is Phase.AWAITING_APPROVAL]

    def _is_for_browser(self, call: CallState) -> bool:
        return call.deferred is not None and call.tool_name in self._browser_tools


def approval_id(call: CallState) -> str:
    return f"{call.id}:{call.holds}"


def listed_status(run: RunSummary) -> Status:
    """The status of a run in a list. One that only waits for a process counts as running."""
    has_first_message = run.reason == NO_MESSAGE and bool(run.prompt)
    if run.crashed or has_first_message or (run.reason or "").startswith(QUEUED):
        return "running"
    return _shown_status(run.status, run.reason)


def _shown_status(status: Status, reason: str | None) -> Status:
    """A run's status for a client, who is not told the reason: it may quote an exception."""
    return "failed" if status == "stopped" and reason not in (STOPPED, NO_MESSAGE) else status
