"""Order: conflicting calls run as the model listed them, and all others at once."""

import asyncio
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal

from callsheet.messages import ToolCall
from callsheet.runtime.failures import Failure, not_started
from callsheet.text import digest

# Threads that outlived their calls. They outlive the caller's session too, hence the process-wide
# table; each removes itself when it ends.
_stragglers: dict[Future[Any], "Ticket"] = {}


@dataclass(slots=True, eq=False)
class Ticket:
    """A call's place in line. With no `resources` it overlaps everything.

    Attributes:
        run: The nonce of its run.
        spoiled: Digests of its resources, once it is known to be a write that did not succeed.
    """

    run: str
    call: ToolCall
    writes: bool = False
    resources: frozenset[str] = frozenset()
    state: Literal["open", "parked", "done"] = "open"
    spoiled: Sequence[str] = ()
    _settled: asyncio.Event | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return f"{self.call.name} ({self.call.id})"

    def conflicts_with(self, other: "Ticket") -> bool:
        if not (self.writes or other.writes):
            return False
        return not (
            self.resources and other.resources and self.resources.isdisjoint(other.resources)
        )

    def digests(self) -> tuple[str, ...]:
        """Resources as they are stored: a template may have put the caller's deps in them."""
        return tuple(sorted(digest(self.run, name) for name in self.resources))

    def settle(self, state: Literal["parked", "done"]) -> None:
        self.state = state
        if self._settled:
            self._settled.set()

    async def settled(self) -> None:
        if self.state == "open":
            self._settled = self._settled or asyncio.Event()
            await self._settled.wait()


async def wait_for_turn(ticket: Ticket, earlier: Iterable[Ticket], patience: float | None) -> bool:
    """Wait for the conflicting calls ahead. False means that one of them waits for approval."""
    is_clear = True
    for other in earlier:
        if ticket.conflicts_with(other):
            await other.settled()
            is_clear = is_clear and other.state == "done"
        if ticket.writes and other.spoiled and not set(other.spoiled).isdisjoint(ticket.digests()):
            raise Failure(
                "skipped",
                "earlier_failure",
                f"This call was skipped because {other.label}, an earlier write to the same "
                "resource, did not succeed. Call it again if it still makes sense.",
            )
    if stuck := await wait_for_stragglers(ticket, patience):
        raise not_started(f"{stuck.label} is still running and may use the same resource")
    return is_clear


def hold_until_done(ticket: Ticket, thread: Future[Any]) -> None:
    """Keep the resources of a call that was given up on until its thread really ends."""
    _stragglers[thread] = ticket
    thread.add_done_callback(_stragglers.pop)


async def wait_for_stragglers(ticket: Ticket, patience: float | None) -> Ticket | None:
    """Wait for the conflicting threads of the same run. Returns one that outlasts `patience`."""
    for thread, other in list(_stragglers.items()):
        if other.run == ticket.run and ticket.conflicts_with(other):
            ended = asyncio.wrap_future(thread)
            # Its exception is fetched only so that asyncio does not report it as lost.
            ended.add_done_callback(lambda future: future.cancelled() or future.exception())
            await asyncio.wait([ended], timeout=patience)
            if not thread.done():
                return other
    return None
