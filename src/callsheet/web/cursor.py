"""What a client has yet to be sent, found by comparing the conversation with what it was sent.

Since no event is relied on, one piece of code serves a reply that streams in this process, a
reply that another process recorded, and the replay for a client that reconnects.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from callsheet.journal.calls import CallState
from callsheet.web.conversation import CallStatus, Conversation, ShownCall, Step, UserMessage
from callsheet.web.live import Draft

Kind: TypeAlias = Literal["reasoning", "text"]


@dataclass(frozen=True, slots=True)
class StepBegan:
    """The model has begun a reply."""


@dataclass(frozen=True, slots=True)
class StepEnded:
    """The reply is whole. Its calls may still change."""


@dataclass(frozen=True, slots=True)
class StepDiscarded:
    """What was sent of this reply is void, as when its request failed and is made again."""


@dataclass(frozen=True, slots=True)
class TextAdded:
    """More of the reply's text or reasoning."""

    kind: Kind
    text: str


@dataclass(frozen=True, slots=True)
class ArgumentsAdded:
    """More of the JSON of a call's arguments."""

    call_id: str
    name: str
    text: str
    is_first: bool


@dataclass(frozen=True, slots=True)
class CallChanged:
    """A call has another status, or `is_new`: it has not been sent whole before."""

    call: ShownCall
    is_new: bool


Change: TypeAlias = (
    StepBegan | StepEnded | StepDiscarded | TextAdded | ArgumentsAdded | CallChanged | UserMessage
)


class Cursor:
    """How far one stream has come.

    Args:
        position: Where in the transcript to begin.
        known: The ids of earlier calls that the client has, and is to be kept up to date on.
        is_one_turn: Go no further than the user's next message.
    """

    def __init__(
        self,
        conversation: Conversation,
        position: int,
        known: Iterable[str] = (),
        *,
        is_one_turn: bool = False,
    ) -> None:
        self.position = position
        self.has_reached_next_turn = False
        self._conversation = conversation
        self._is_one_turn = is_one_turn
        self._calls: dict[str, tuple[CallStatus, int] | None] = dict.fromkeys(known)
        self._sent: Draft | None = None  # of the reply at `position`, once that has begun

    @property
    def has_calls_under_way(self) -> bool:
        return any(sent and sent[0] in ("open", "approved") for sent in self._calls.values())

    def changes(self) -> Iterator[Change]:
        """Everything since this was last asked. Nothing may be awaited until it is exhausted."""
        conversation, drafts = self._conversation, self._conversation.follower.live.drafts
        calls = conversation.state.calls
        for call in [calls[call_id] for call_id in self._calls if call_id in calls]:
            yield from self._update([call, *conversation.calls_inside(call)])
        while self.position < len(conversation.state.transcript):
            entry = conversation.entry_at(self.position)
            if isinstance(entry, Step):
                yield from self._finish(entry, drafts.get(self.position))
            else:
                yield from self._discard()
                if entry and self._is_one_turn:
                    self.has_reached_next_turn = True
                    return
                if entry:
                    yield entry
            self.position += 1
        draft = drafts.get(self.position)
        yield from self._write(draft) if draft else self._discard()

    def _finish(self, step: Step, streamed: Draft | None) -> Iterator[Change]:
        calls = list(self._conversation.calls_of(step))
        # The journal has neither the reasoning nor the text of the arguments as it streamed.
        streamed = streamed or self._sent or Draft()
        names = {call.id: self._conversation.name_of(call) for call in calls}
        kept = {key: each for key, each in streamed.calls.items() if names.get(key) == each[0]}
        yield from self._write(Draft(streamed.reasoning, step.reply.text, kept))
        yield from self._update(calls)
        yield StepEnded()
        self._sent = None

    def _write(self, draft: Draft) -> Iterator[Change]:
        if self._sent is None:
            yield StepBegan()
        elif not _extends(draft, self._sent):
            yield from self._discard()
        sent = self._sent or Draft()
        if more := draft.reasoning[len(sent.reasoning) :]:
            yield TextAdded("reasoning", more)
        if more := draft.text[len(sent.text) :]:
            yield TextAdded("text", more)
        for call_id, (name, text) in draft.calls.items():
            before = sent.calls.get(call_id)
            if before != (name, text):
                more = text[len(before[1]) :] if before else text
                yield ArgumentsAdded(call_id, name, more, is_first=before is None)
        self._sent = Draft(draft.reasoning, draft.text, dict(draft.calls))

    def _discard(self) -> Iterator[Change]:
        if self._sent not in (None, Draft()):
            self._sent = Draft()
            yield StepDiscarded()

    def _update(self, calls: Iterable[CallState]) -> Iterator[Change]:
        for call in calls:
            now = self._conversation.status_of(call), call.holds
            if self._calls.get(call.id) != now:
                yield CallChanged(self._conversation.show(call), call.id not in self._calls)
                self._calls[call.id] = now


def _extends(draft: Draft, sent: Draft) -> bool:
    return (
        draft.reasoning.startswith(sent.reasoning)
        and draft.text.startswith(sent.text)
        and all(
            call_id in draft.calls and draft.calls[call_id][1].startswith(text)
            for call_id, (_, text) in sent.calls.items()
        )
    )
