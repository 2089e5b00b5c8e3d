"""What this process knows of a run that its journal does not have yet."""

import asyncio
from dataclasses import dataclass, field

from callsheet.events import CallDelta, Event, ReasoningDelta, Retrying, TextDelta
from callsheet.journal.state import RunState
from callsheet.text import clean_text


@dataclass(slots=True)
class Draft:
    """As much of a reply as has streamed. `calls` has each one's name and its JSON so far."""

    reasoning: str = ""
    text: str = ""
    calls: dict[str, tuple[str, str]] = field(default_factory=dict)


class LiveRun:
    """Shared by the task that advances a run and by the streams that show it.

    A stream reads this when it is ready to send, and is queued nothing. So a slow client costs
    no memory, and cannot hold up the run.

    Attributes:
        state: The run's state, while this process holds its lease.
        drafts: The replies that have streamed, by their position in the transcript.
        changed: Set at the next change, and then replaced.
        is_advancing: A task of this process has the run, or is about to take it.
        has_news: That task is to look at the run once more.
        failures: How many times such a task has failed.
    """

    def __init__(self) -> None:
        self.state: RunState | None = None
        self.drafts: dict[int, Draft] = {}
        self.changed = asyncio.Event()
        self.is_advancing = False
        self.has_news = False
        self.failures = 0

    def on_event(self, event: Event) -> None:
        """Take in an event of the run."""
        match event:
            case TextDelta():
                self._draft().text += clean_text(event.text)
            case ReasoningDelta():
                self._draft().reasoning += clean_text(event.text)
            case CallDelta():
                calls = self._draft().calls
                _, text = calls.get(event.call_id, ("", ""))
                calls[event.call_id] = clean_text(event.name), text + clean_text(event.text)
            case Retrying():
                self._drop_draft()
        self.notify()

    def release(self) -> None:
        """The lease is given up. A reply that was not recorded never will be."""
        self._drop_draft()
        self.state = None

    def notify(self) -> None:
        """Wake the streams."""
        self.changed.set()
        self.changed = asyncio.Event()

    def _draft(self) -> Draft:
        assert self.state
        return self.drafts.setdefault(len(self.state.transcript), Draft())

    def _drop_draft(self) -> None:
        if self.state:
            self.drafts.pop(len(self.state.transcript), None)
