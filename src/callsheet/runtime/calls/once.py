"""Finding the earlier call that a call repeats, and claiming `once` keys.

Two calls are the same if they are to the same tool, not just the same name, with the same arguments
from the model. Where the earlier call is looked for depends on the tool's `once`:

- `False`: among the run's calls that were ever in doubt.
- `True`: among all that the run has started.
- A template: in the store, which maps each key to the last call that claimed it. A call that took
  the key over from one in doubt points back to that one, so the whole chain is looked at.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

from callsheet.errors import RunBusy, ToolError, UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import Repeating
from callsheet.journal.state import RunState
from callsheet.journal.storage import Claim
from callsheet.runtime.calls import execution, outcomes
from callsheet.runtime.calls.arguments import migrate, restore
from callsheet.runtime.calls.failures import Failure, blocked
from callsheet.runtime.calls.gate import NO_EARLIER, Earlier
from callsheet.runtime.calls.job import Job
from callsheet.runtime.calls.order import is_straggling
from callsheet.runtime.session import RunContext
from callsheet.text import JsonObject, digest
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool

_FIRST_POLL_SECONDS = 0.01
_LAST_POLL_SECONDS = 1.0

_Status: TypeAlias = Literal["done", "open", "reserved", "unknown", "none"]

# Of several earlier calls, the one that counts is the first in this order.
_PRECEDENCE: tuple[_Status, ...] = ("done", "open", "reserved", "unknown", "none")


@dataclass(frozen=True, slots=True)
class _Found:
    """An earlier call, and its run. `is_running` says that some process has that run."""

    run_id: str
    state: RunState
    call: CallState
    is_running: bool = True

    @property
    def status(self) -> _Status:
        call = self.call
        if end := call.result:
            return "unknown" if end.outcome == "unknown" else "done" if call.is_spent else "none"
        if call.started is None:
            return "reserved"  # its run may be resumed at any moment, so the key stays there
        if call.phase is Phase.RUNNING and not (self.is_running or call.is_composite):
            return "unknown" if call.is_write else "none"
        return "open"

    @property
    def may_end_soon(self) -> bool:
        calls = (self.call, *self.state.inside(self.call.id))
        is_busy = self.is_running and not any(call.is_pending for call in calls)
        return is_busy and self.status in ("open", "reserved")


class RepeatCheck:
    """Finds what one job's call repeats. `claim` acts on what `look_up` last found."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._found: _Found | None = None
        self._key: str | None = None
        self._holder: Claim | None = None
        self._has_asked = False

    async def look_up(self) -> Earlier:
        """What became of the call that this one repeats. It waits for one that may end soon."""
        job, (tool, _) = self._job, self._job.valid
        if duplicate := self._waiting_duplicate():
            return Earlier("waiting", duplicate.id)
        if not (tool.options.once or job.session.state.doubted):
            return NO_EARLIER
        try:
            found = self._found = await self._wait_for_earlier()
            if found and found.status == "unknown" and tool.options.once and not self._has_asked:
                self._has_asked = True
                await self._reconcile(found)
                found = self._found = await self._wait_for_earlier()
        except _RunDeletedError:
            return Earlier("deleted")
        if found is None:
            return NO_EARLIER
        is_identical = self._is_identical(found.call)
        if is_identical:
            self._reuse_defaults(found.call)
        if found.status == "done" and not tool.options.once:
            return NO_EARLIER
        other_run = None if found.run_id == job.session.run_id else found.run_id
        return Earlier(found.status, found.call.id, other_run, is_identical, found.call.result)

    async def claim(self) -> bool:
        """Take over the earlier call's keys. False means that another call was quicker."""
        job, session, found = self._job, self._job.session, self._found
        if (
            found
            and job.call.started is None
            and (found.call.keeps_key or found.status == "unknown")
        ):
            key = found.state.idempotency_key(found.call)
            job.record(Repeating(job.id, key, (found.run_id, found.call.id)))
        mine = Claim(session.run_id, job.id)
        if self._key is None or self._holder == mine:
            return True
        await session.commit()  # so that the claim never points to an unrecorded call
        return await session.store.claim(self._key, mine, replacing=self._holder)

    def _waiting_duplicate(self) -> CallState | None:
        """An identical call of an earlier turn whose outcome the model has yet to hear."""
        job, (tool, arguments) = self._job, self._job.valid
        unanswered = job.session.unanswered()
        if job.call.phase is not Phase.PROPOSED or not unanswered:
            return None
        identity = _frozen(arguments.identity)
        for call in unanswered:
            is_wanted = call.turn < job.call.turn and not (call.is_withdrawn or call.joins)
            is_same_tool = job.session.catalog.find(call.tool_name) is tool
            if is_wanted and is_same_tool and identity in map(_frozen, _requested(call, tool)):
                return call
        return None

    async def _wait_for_earlier(self) -> _Found | None:
        job, timeout = self._job, self._job.valid[0].options.timeout
        ancestors = list(job.session.state.ancestors(job.call))
        began, pause = time.monotonic(), _FIRST_POLL_SECONDS
        while True:
            found = await self._find()
            is_late = timeout is not None and time.monotonic() - began > timeout
            if not (found and found.may_end_soon and job.facts.is_next) or is_late:
                return found
            if any(found.call is ancestor for ancestor in ancestors):
                return found
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LAST_POLL_SECONDS)

    async def _find(self) -> _Found | None:
        """The earlier call that counts. Among equals that is the latest."""
        once = self._job.valid[0].options.once
        latest_first = await (self._in_store() if isinstance(once, str) else self._in_run())
        if not once:  # any repeat may run, so only doubt counts
            unknown = (found for found in latest_first if found.status == "unknown")
            return next(unknown, latest_first[0] if latest_first else None)
        return min(latest_first, key=lambda found: _PRECEDENCE.index(found.status), default=None)

    async def _in_run(self) -> list[_Found]:
        job, (tool, arguments) = self._job, self._job.valid
        session, state = job.session, job.session.root
        while True:
            seen = len(state.started)
            if tool.options.once:
                calls = _index_of(state, tool).find(state, arguments.identity, session.catalog)
            else:
                calls = [call for call in state.doubted.values() if self._is_identical(call)]
            found = [
                _Found(session.run_id, state, call)
                for call in reversed(calls)
                if call.id != job.id and await self._is_same_tool(state, call)
            ]
            if len(state.started) == seen:  # or else a duplicate may have started during an await
                return found

    async def _in_store(self) -> list[_Found]:
        job, (tool, arguments) = self._job, self._job.valid
        try:
            rendered = tool.invoker.once_key(arguments.values, job.session.deps)
        except UsageError as error:
            raise blocked(error) from None
        found: list[_Found] = []
        # Keys are digests, as a template may have put the caller's deps in them. The tool's
        # present name comes last, so its key is the one left to claim.
        for name in reversed(job.session.catalog.names_of(tool)):
            self._key, self._holder, chain = await self._holders_of(digest(name, rendered))
            found = chain + found
        return [
            each for each in found if (each.run_id, each.call.id) != (job.session.run_id, job.id)
        ]

    async def _holders_of(self, key: str) -> tuple[str, Claim | None, list[_Found]]:
        """This tool's form of the key, its claim, and the calls that have had it, latest first."""
        store = self._job.session.store
        while True:
            holder = await store.claimant(key)
            if holder is None:
                # Another tool of this name may have had the key, so that ours is the next one.
                has_namesakes = self._job.session.may_have_namesakes
                if not (has_namesakes and await store.claimant(digest(key))):
                    return key, None, []
            else:
                chain = [found async for found in self._chain_from(holder)]
                if not chain:
                    raise _RunDeletedError
                if await self._is_same_tool(chain[0].state, chain[0].call):
                    if _repeats_deleted_unknown(chain):
                        raise _RunDeletedError
                    return key, holder, chain
            key = digest(key)  # another tool of the same name has that one

    async def _chain_from(self, holder: Claim) -> AsyncIterator[_Found]:
        link: Claim | None = holder
        seen = set()
        while link and link not in seen and (found := await self._load(link)):
            yield found
            seen.add(link)
            repeating = found.call.repeating
            link = Claim(*repeating.of) if repeating and repeating.of else None

    async def _load(self, claim: Claim) -> _Found | None:
        session = self._job.session
        if claim.run_id == session.run_id:
            state, is_running = session.root, True
        else:
            journal = await session.store.load(claim.run_id)
            state = journal.state if journal else RunState()
            is_running = journal is not None and journal.is_running
        call = state.calls.get(claim.call_id)
        return _Found(claim.run_id, state, call, is_running) if call else None

    async def _is_same_tool(self, state: RunState, earlier: CallState) -> bool:
        """Two sub-agents may have different tools of one name. In doubt, they count as one."""
        job, (tool, _) = self._job, self._job.valid
        if _path(state, earlier) == _path(job.session.state, job.call):
            return True
        theirs = await job.session.root_config.tool_of(state, earlier)
        return theirs is None or theirs.__wrapped__ == tool.__wrapped__

    def _is_identical(self, earlier: CallState) -> bool:
        tool, arguments = self._job.valid
        identities = _identities(earlier, tool, self._job.session.catalog)
        return _frozen(arguments.identity) in map(_frozen, identities)

    def _reuse_defaults(self, earlier: CallState) -> None:
        """The other system may refuse an idempotency key that comes back with other values."""
        job, (tool, arguments) = self._job, self._job.valid
        if earlier.binding is None or job.call.binding or arguments.identity == arguments.json:
            return
        if earlier.keeps_key or earlier.result is None:
            with suppress(ToolError):
                job.arguments = tool.restore(arguments.given, earlier.binding.arguments)
            if job.valid[1].json != arguments.json:
                job.facts.is_authorized = job.facts.wants_approval = None

    async def _reconcile(self, found: _Found) -> None:
        """Ask the tool again about an earlier call in doubt, and record what it says."""
        session, (tool, _), call = self._job.session, self._job.valid, found.call
        context = RunContext(session)
        context.run_id, context.call_id = found.run_id, call.id
        context.idempotency_key = found.state.idempotency_key(call)
        may_yet_happen = is_straggling(found.state.nonce, call.id)
        verdict = await execution.ask_tool(session, tool, call, context)
        if verdict is not None and not (isinstance(verdict, Failure) and may_yet_happen):
            await session.commit()
            with suppress(UsageError, RunBusy):  # it was settled or resumed meanwhile
                await outcomes.settle(
                    session.store, found.run_id, call.id, verdict, "reconcile", session.scrubber
                )
        await session.refresh()


class _RunDeletedError(Exception):
    """The key was used up by a call whose run is no longer in the store."""


class _Index:
    """One tool's started calls by their arguments, so that a long run costs no more per call.

    It holds their ids, as a call's exception can refer to the state that this is kept under.
    """

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self._by_identity: dict[Hashable, list[str]] = {}
        self._seen = 0

    def find(self, state: RunState, identity: JsonObject, catalog: Catalog) -> list[CallState]:
        for call in state.started[self._seen :]:
            for frozen in set(map(_frozen, _identities(call, self.tool, catalog))):
                self._by_identity.setdefault(frozen, []).append(call.id)
        self._seen = len(state.started)
        return [state.calls[call_id] for call_id in self._by_identity.get(_frozen(identity), ())]


_indexes = WeakKeyDictionary[RunState, dict[str, _Index]]()


def _index_of(state: RunState, tool: Tool) -> _Index:
    indexes = _indexes.setdefault(state, {})
    index = indexes.get(tool.full_name)
    if index is None or index.tool is not tool:
        index = indexes[tool.full_name] = _Index(tool)
    return index


def _identities(earlier: CallState, tool: Tool, catalog: Catalog) -> Iterator[JsonObject]:
    """If `earlier` ran under a name of this tool, its arguments then and as they are now."""
    if earlier.started and catalog.find(earlier.tool_name) is tool:
        yield earlier.started.binding.arguments
        with suppress(UsageError, ToolError):
            yield restore(tool, earlier).arguments.identity


def _requested(call: CallState, tool: Tool) -> Iterator[JsonObject]:
    """The arguments that the model gave a call, and those that it has since been given."""
    with suppress(UsageError, ToolError):
        yield tool.validate(migrate(tool, call.version, call.proposal.arguments)).identity
        if call.binding:
            yield restore(tool, call).arguments.identity


def _repeats_deleted_unknown(chain: list[_Found]) -> bool:
    """Whether a key's calls are all failed repeats of an unknown call that has been deleted."""
    oldest = chain[-1].call
    repeats_unknown = bool(oldest.repeating and oldest.held and oldest.held.repeats)
    return repeats_unknown and all(found.status == "none" for found in chain)


def _path(state: RunState, call: CallState) -> list[str]:
    return [ancestor.tool_name for ancestor in state.ancestors(call)]


def _frozen(value: Any) -> Hashable:
    """Equal where the JSON is equal. A digest would tell 1 from 1.0, and `==` not 1 from true."""
    if isinstance(value, bool):
        return (bool, value)
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
