"""Order: conflicting calls run as the model listed them, and all others at once.

Two calls conflict if one of them writes, unless both name their resources and share none. A call
that names none is taken to touch everything in its group. All calls are of one group, except behind
the MCP guard, where each server is a group.
"""

import asyncio
from bisect import insort
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from callsheet.messages import ToolCall
from callsheet.runtime.calls.failures import after_failed_write, not_started
from callsheet.text import digest

# Threads that outlived their calls. They outlive the caller's session too, hence the process-wide
# table; each removes itself when it ends.
_stragglers: dict[Future[Any], "Ticket"] = {}


@dataclass(slots=True, eq=False)
class Ticket:
    """A call's place in the order of its reply. With no `resources` it overlaps its `group`.

    Attributes:
        run: The nonce of its run.
        turn: The position of its reply in the conversation.
        state: `"queued"` until its turn comes, then `"cleared"`. A `"parked"` call waits for
            something outside the run, or behind one that does.
        spoiled: Digests of its resources, once it is known to be a write that did not succeed.
        blocker: The parked call that it was last found to be behind.
        follows: The calls whose wait or failure holds it up, if not all that are ahead of it.
    """

    run: str
    call: ToolCall
    turn: int = 0
    writes: bool = False
    resources: frozenset[str] = frozenset()
    state: Literal["queued", "cleared", "parked", "done"] = "queued"
    spoiled: Sequence[str] = ()
    blocker: "Ticket | None" = None
    follows: Sequence["Ticket"] | None = None
    group: object = None
    _left: asyncio.Event | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return f"{self.call.name} ({self.call.id})"

    def conflicts_with(self, other: "Ticket") -> bool:
        if not (self.writes or other.writes):
            return False
        if self.resources and other.resources:
            return not self.resources.isdisjoint(other.resources)
        return self.group == other.group

    def digests(self) -> tuple[str, ...]:
        """Resources as they are stored: a template may have put the caller's deps in them."""
        return tuple(sorted(digest(self.run, name) for name in self.resources))

    def leave(self, state: Literal["parked", "done"]) -> None:
        """Wake the calls that wait behind this one."""
        self.state = state
        if self._left:
            self._left.set()
            self._left = None

    async def until_left(self) -> None:
        self._left = self._left or asyncio.Event()
        await self._left.wait()


class Schedule:
    """The tickets of one reply's calls, behind those of the detached calls.

    Attributes:
        admission: Held while a call's arguments are checked. Calls take it in order, so each knows
            the resources of all ahead of it.
    """

    def __init__(self) -> None:
        self.admission = asyncio.Lock()
        self._tickets: list[Ticket] = []

    def add(self, ticket: Ticket) -> Ticket:
        insort(self._tickets, ticket, key=attrgetter("turn"))
        return ticket

    def remove(self, ticket: Ticket) -> None:
        self._tickets.remove(ticket)

    async def wait_for_turn(self, ticket: Ticket, seconds: float | None) -> bool:
        """Wait for the conflicting calls ahead. False means that one of them is parked.

        Raises:
            Failure: An earlier write to the same resource failed, or is stuck for over `seconds`.
        """
        while True:
            # All are looked at again after each wait, as an edit can change a call's resources.
            if conflict := self._active_conflict(ticket):
                await conflict.until_left()
            elif stuck := straggler_ahead_of(ticket):
                if await wait_for_stragglers(ticket, seconds):
                    raise not_started(
                        f"{stuck.label} is still running and may use the same resource"
                    )
            else:
                break
        ahead = ticket.follows
        if ahead is None:
            ahead = self._tickets[: self._tickets.index(ticket)]
        for other in ahead if ticket.writes else ():
            if other.spoiled and not set(other.spoiled).isdisjoint(ticket.digests()):
                raise after_failed_write(other.label)
        # A read does not wait behind a call that the conversation has moved on from.
        parked = (
            other
            for other in ahead
            if other.state == "parked" and (ticket.writes or other.turn == ticket.turn)
        )
        ticket.blocker = next(filter(ticket.conflicts_with, parked), None)
        if ticket.blocker is None:
            ticket.state = "cleared"
        return ticket.blocker is None

    def _active_conflict(self, ticket: Ticket) -> Ticket | None:
        """The last conflicting call that is ahead of this one, or has overtaken it.

        A later call may overtake a parked one, and an edit may then make the two conflict.
        """
        is_ahead = False
        for other in reversed(self._tickets):
            goes_first = other.state == "cleared" or (is_ahead and other.state == "queued")
            if goes_first and ticket.conflicts_with(other):
                return other
            is_ahead = is_ahead or other is ticket
        return None


def hold_until_done(ticket: Ticket, thread: Future[Any]) -> None:
    """Keep the resources of a call that was given up on until its thread really ends."""
    _stragglers[thread] = ticket
    thread.add_done_callback(_stragglers.pop)


def is_straggling(run: str, call_id: str) -> bool:
    """Whether a thread of this process still works on a call that was given up on."""
    return any((t.run, t.call.id) == (run, call_id) for t in list(_stragglers.values()))


def straggler_ahead_of(ticket: Ticket) -> Ticket | None:
    """A call of the same run that was given up on, still runs, and conflicts with this one."""
    return next((other for _, other in _conflicting_threads(ticket)), None) if _stragglers else None


async def wait_for_stragglers(ticket: Ticket, seconds: float | None) -> Ticket | None:
    """Wait for the conflicting threads of the same run. Returns one that outlasts `seconds`."""
    for thread, other in _conflicting_threads(ticket):
        ended = asyncio.wrap_future(thread)
        # Its exception is fetched only so that asyncio does not report it as lost.
        ended.add_done_callback(lambda future: future.cancelled() or future.exception())
        await asyncio.wait([ended], timeout=seconds)
        if not thread.done():
            return other
    return None


def _conflicting_threads(ticket: Ticket) -> list[tuple[Future[Any], Ticket]]:
    return [
        (thread, other)
        for thread, other in list(_stragglers.items())
        if other.run == ticket.run and ticket.conflicts_with(other) and not thread.done()
    ]
