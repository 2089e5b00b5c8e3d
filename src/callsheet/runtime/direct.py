"""The pipeline with no loop around it, for calls that were proposed elsewhere."""

import asyncio
import secrets
import time
from typing import Any

from callsheet.errors import RunBusy
from callsheet.journal.records import Began, Ended, Resumed
from callsheet.journal.state import RunState
from callsheet.journal.storage import Lease, Storage
from callsheet.messages import Reply
from callsheet.providers.backend import Choice
from callsheet.runtime.batch import answer, give_up, settle, withdraw
from callsheet.runtime.rules import Rules
from callsheet.runtime.session import Emit, Session
from callsheet.runtime.turn import Turn

_BUSY_SECONDS = 600
_POLL_SECONDS = 0.01


async def run_reply(
    rules: Rules, storage: Storage, run_id: str, reply: Reply, deps: Any, emit: Emit | None = None
) -> RunState:
    """Run and answer a reply's calls. Nothing is left waiting: give `rules` an approver."""
    menu = await rules.menu()
    lease = await _take_turn(storage, run_id)
    async with Session(rules, menu, storage, run_id, lease, deps, emit) as session:
        session.record(Resumed() if lease.records else Began(secrets.token_hex(16)))
        try:
            await withdraw(session)  # what a crash left open
            turn = Turn(session, Choice())
            turn.conclude(reply)
            if reply.calls and await settle(session, turn.batch):
                answer(session)
        finally:
            await give_up(session)
            session.record(Ended("done"))
    return session.state


async def _take_turn(storage: Storage, run_id: str) -> Lease:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return await storage.acquire(run_id, new=None)
        except RunBusy:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_POLL_SECONDS)
