"""Records a client's prompt in the store, where a worker will find it."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from callsheet.errors import RunBusy, UsageError
from callsheet.fleet.run_status import is_over, is_queued, queued
from callsheet.journal.records import Began, Prompted, Resumed, Sent
from callsheet.journal.state import RunState
from callsheet.journal.storage import Lease, Storage, journal_of, live_journal, run_exists, state_of
from callsheet.messages import Prompt
from callsheet.runtime.runner import new_message_id

_DEPS_BYTES = 16_384
_TRIES, _PAUSE_SECONDS = 20, 0.1


def encode_deps(deps: object) -> str:
    remedy = "Send a small JSON value, such as an id, and build the rest with `worker --deps`."
    try:
        text = json.dumps(deps, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"deps is not JSON: {error}. {remedy}") from None
    if len(text) > _DEPS_BYTES:
        raise UsageError(f"deps is over {_DEPS_BYTES:,} bytes of JSON. {remedy}")
    return text


async def begin(
    store: Storage, run_id: str, prompt: Prompt, labels: dict[str, str], *, is_id_new: bool
) -> bool:
    """Record a run unless it is there already. False means that it needs no worker any more."""
    journal = None
    if not is_id_new:
        with suppress(UsageError):  # the first run makes the store
            journal = await store.read(run_id)
    if journal is None:
        async with _held(store, run_id, new=None) as lease:
            if not (lease.checkpoint or lease.records):
                lease.append(Began(secrets.token_hex(16), labels=labels))
                _queue(lease, prompt)
                return True
        journal = await journal_of(store, run_id)
    state = journal.state
    prompts = (
        each.prompt
        for each in journal.records
        if isinstance(each, Sent) or (isinstance(each, Prompted) and each.by_user)
    )
    if next(prompts, None) != prompt or state.labels != labels:
        raise run_exists(run_id)
    return not is_over(state)


async def requeue(store: Storage, run_id: str) -> None:
    """Have a run go on, if it has stopped."""
    if _is_stopped((await live_journal(store, run_id)).state):
        async with _held(store, run_id, new=False) as lease:
            if _is_stopped(state_of(lease)):
                lease.append(Resumed())  # its limits start afresh
                _queue(lease)


async def follow_up(store: Storage, run_id: str, prompt: Prompt) -> None:
    """Add a prompt, unless the same one still waits for its answer."""
    async with _held(store, run_id, new=False) as lease:
        state = state_of(lease)
        is_repeat = [*state.messages[-1:], *state.inbox.values()][-1:] == [prompt]
        if state.batch or any(state.open_calls()) or (is_queued(state) and not is_repeat):
            raise RunBusy(
                f"Run {run_id!r} has not finished with its last prompt. Decide its pending calls "
                "and wait for it, or cancel it. To talk to it meanwhile, use `send`."
            )
        if not is_queued(state):
            lease.append(Resumed())
        _queue(lease, None if is_repeat else prompt)


def _queue(lease: Lease, prompt: Prompt | None = None) -> None:
    # Sent as a message, since only a worker can search for the tools that are to go ahead of it.
    if prompt:
        lease.append(Sent(new_message_id(), prompt))
    lease.append(queued())


def _is_stopped(state: RunState) -> bool:
    return is_over(state) and state.ended is not None and state.ended.status == "stopped"


@asynccontextmanager
async def _held(store: Storage, run_id: str, *, new: bool | None) -> AsyncIterator[Lease]:
    lease = await _acquire(store, run_id, new)
    try:
        yield lease
        await lease.commit(sync=True)
    finally:
        await lease.release()


async def _acquire(store: Storage, run_id: str, new: bool | None) -> Lease:
    # Another client, or a worker that finds nothing to do, holds a run for a moment.
    for _ in range(_TRIES):
        with suppress(RunBusy):
            return await store.acquire(run_id, new=new)
        await asyncio.sleep(_PAUSE_SECONDS)
    return await store.acquire(run_id, new=new)
