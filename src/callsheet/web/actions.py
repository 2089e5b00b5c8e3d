"""What a caller may add to a journal: a message, a decision, or the result of a browser's tool."""

import asyncio
import json
from contextlib import suppress

from starlette.exceptions import HTTPException

from callsheet.errors import RunBusy, UsageError
from callsheet.journal.calls import CallState
from callsheet.messages import Prompt
from callsheet.runtime import runner
from callsheet.text import clean_text
from callsheet.tools.results import simplify
from callsheet.web import bodies
from callsheet.web.bodies import BrowserResult, Decision, Submission
from callsheet.web.conversation import Conversation, approval_id
from callsheet.web.following import NotFound
from callsheet.web.hosts import Host, Labels

_TRIES, _PAUSE_SECONDS = 40, 0.05


async def load_or_create(
    host: Host, conversation: Conversation, caller: Labels, submission: Submission
) -> None:
    """Load the conversation. A first message that is valid creates it, with the caller's labels."""
    for _ in range(_TRIES):
        with suppress(NotFound):
            await conversation.follower.load()
            return
        if submission.message is None:
            raise NotFound
        submission.message.prompt()
        try:
            with suppress(UsageError):  # it exists, and loading it tells whose it is
                await runner.create(host.store, conversation.id, caller)
        except RunBusy:  # another request is creating it
            await asyncio.sleep(_PAUSE_SECONDS)
        else:
            break
    await conversation.follower.load()


async def submit(host: Host, conversation: Conversation, submission: Submission) -> None:
    """Record what is new in a request, and wake the run. All of it is checked before any is."""
    labels = conversation.state.labels
    prompt = await _new_prompt(conversation, submission)
    results = _awaited_results(conversation, submission)
    # A client posts back the decisions that it was shown, whoever made them.
    new = [each for each in submission.decisions if not _is_recorded(conversation, each)]
    decisions = [(each, *await _authorize(conversation, each)) for each in new]
    for decision, call, reviewer in decisions:
        await _record(host, conversation.id, call, decision, reviewer)
    for call_id, result in results.items():
        with suppress(UsageError):  # another tab was quicker, and the first result stands
            if result.error is None:
                await host.agent.asettle(conversation.id, call_id, value=result.value, by="browser")
            else:
                error = clean_text(result.error).strip() or "The tool failed."
                await host.agent.asettle(conversation.id, call_id, error=error, by="browser")
    if submission.message and prompt:
        await runner.send(host.store, conversation.id, prompt, submission.message.id)
    if prompt or results or decisions:
        host.wake(conversation.id, labels)
    elif submission.is_retry and conversation.status != "running":
        await host.retry(conversation.id, labels)


async def decide(host: Host, conversation: Conversation, decision: Decision) -> None:
    """Record one decision, and wake the run."""
    call, reviewer = await _authorize(conversation, decision)
    await _record(host, conversation.id, call, decision, reviewer)
    host.wake(conversation.id, conversation.state.labels)


async def _new_prompt(conversation: Conversation, submission: Submission) -> Prompt | None:
    """The message to store, unless the journal has it already."""
    if (message := submission.message) is None:
        return None
    if (stored := await conversation.find_message(message.id)) is None:
        if len(conversation.state.inbox) >= bodies.MAX_UNREAD_MESSAGES:
            raise HTTPException(429, "Too many messages are waiting for an answer. Try later.")
        return message.prompt()
    if message.is_edit_of(stored.prompt):
        raise HTTPException(409, "A message cannot be changed. Send a new one.")
    last = await conversation.last_message()
    is_last = last is not None and last.id == stored.id
    is_answered = not is_last or conversation.status in ("done", "waiting")
    if submission.is_retry and is_answered:
        raise HTTPException(409, "An answer cannot be replaced. Send a new message.")
    return None


def _awaited_results(
    conversation: Conversation, submission: Submission
) -> dict[str, BrowserResult]:
    """The results that the browser was asked for. Any other is history, or is forged."""
    results = {
        call.id: submission.results[call.id]
        for call in conversation.state.pending
        if call.id in submission.results and conversation.status_of(call) == "needs_browser"
    }
    limit = bodies.MAX_RESULT_CHARS
    for result in results.values():
        try:
            simplify(result.value)
        except ValueError as error:
            raise HTTPException(400, f"A tool's result cannot be used: {error}.") from None
        if len(json.dumps([result.value, result.error], ensure_ascii=False)) > limit:
            raise HTTPException(413, f"A tool's result may have at most {limit:,} characters.")
    return results


def _call_for(conversation: Conversation, decision: Decision) -> CallState:
    call = conversation.state.calls.get(decision.id.rpartition(":")[0])
    if call is None or call.held is None or approval_id(call) != decision.id:
        raise _not_open()
    return call


def _is_recorded(conversation: Conversation, decision: Decision) -> bool:
    decided = _call_for(conversation, decision).decided
    return decided is not None and decided.approved == decision.approved


async def _authorize(conversation: Conversation, decision: Decision) -> tuple[CallState, str]:
    call = _call_for(conversation, decision)
    reviewer = await conversation.reviewer_of(conversation.state, call)
    if reviewer is None:
        raise HTTPException(403, "You may not decide on this call.")
    return call, reviewer


async def _record(
    host: Host, run_id: str, call: CallState, decision: Decision, reviewer: str
) -> None:
    try:
        await runner.decide(
            host.store,
            run_id,
            call.id,
            decision.approved,
            by=reviewer or None,
            reason=decision.reason,
            hold=call.holds,
        )
    except UsageError:
        raise _not_open() from None


def _not_open() -> HTTPException:
    return HTTPException(409, "This request for approval is no longer open. Reload to see why.")
