"""What the adapters share: how a framework's calls and answers map to the journal's.

**Ids.** Some models number their calls afresh in each reply. So in the journal a call's id is the
model's, then `@`, then a tag of the reply. A replay has the same tag, and a new reply another.

**Questions.** A call that waits has questions for the application: its own, those of the calls
inside it if it is a script or a sub-agent, or that of the identical call that it has joined. A
framework may deliver an answer twice, by which time the call may be asking something else. So an
answer names the questions that it is for, and does nothing to any other.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.state import RunState
from callsheet.journal.storage import check_run_id
from callsheet.messages import Results, ToolCall, ToolResult
from callsheet.providers.media import fitted
from callsheet.providers.quirks import Traits
from callsheet.runtime.direct import Answer
from callsheet.runtime.runner import NOT_GIVEN, decide, settle
from callsheet.text import JsonObject, digest
from callsheet.toolbox import Toolbox, proposal_of, runner_of
from callsheet.tools.definition import Definition

RunId: TypeAlias = str | Callable[[Any], str]

_SENT_ID_CHARS = 120  # leaves room for the tag within the store's limit
_TAG_CHARS = 12


class Bridge:
    """A toolbox, and the rule that gives each conversation its run."""

    def __init__(self, toolbox: Toolbox, run_id: RunId | None) -> None:
        if not isinstance(toolbox, Toolbox):
            raise UsageError(
                "An adapter takes a Toolbox, as in Toolbox([refund], store='runs.db')."
            )
        self.runner = runner_of(toolbox)
        self._run_id = run_id

    def run(self, deps: Any, conversation: object = None) -> "Conversation":
        """The run that the application names, or else that of the framework's `conversation`."""
        if self._run_id is not None:
            run_id = self._run_id(deps) if callable(self._run_id) else self._run_id
        elif conversation is not None:
            run_id = str(conversation)
        else:
            raise UsageError(
                "These calls belong to no conversation. Give the adapter a `run_id`, or the graph "
                'a thread: config={"configurable": {"thread_id": ...}}.'
            )
        return Conversation(self, check_run_id(run_id), deps)

    async def definitions(self) -> list[Definition]:
        """The tools to offer, with `read_result` and those that reach deferred tools."""
        return (await self.runner.config.view()).definitions()

    async def instructions(self) -> str:
        """What the toolsets, such as skills, add to the system prompt."""
        return "\n\n".join((await self.runner.config.view()).given.instructions)


class Conversation:
    """One run, for one caller's deps."""

    def __init__(self, bridge: Bridge, run_id: str, deps: Any) -> None:
        self.id = run_id
        self._runner = bridge.runner
        self._deps = deps

    async def state(self) -> RunState:
        return await self._runner.state(self.id)

    async def propose(self, proposals: Sequence[ToolCall]) -> None:
        """Fix the order of a reply's calls, and run none."""
        if proposals:
            await self._runner.propose(self.id, proposals, self._deps)

    async def advance(self, proposals: Sequence[ToolCall]) -> list[Answer]:
        """Take each call as far as it goes."""
        return await self._runner.calls(self.id, proposals, self._deps)

    async def approve(
        self, call: CallState, *, by: str | None = None, edits: Mapping[str, Any] | None = None
    ) -> None:
        """Edits that are not valid make the call ask again, with the reason."""
        if call.phase is Phase.AWAITING_APPROVAL:
            store = self._runner.store
            await decide(store, self.id, call.id, True, by=by, edits=edits, hold=call.holds)

    async def deny(self, call: CallState, reason: str | None, *, by: str | None = None) -> None:
        if call.phase is Phase.AWAITING_APPROVAL:
            await decide(self._runner.store, self.id, call.id, False, by=by, reason=reason)

    async def settle(
        self,
        call: CallState,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        if call.phase is Phase.AWAITING_RESULT:
            runner = self._runner
            await settle(runner.store, self.id, call.id, value, error, by, runner.config)

    async def drop(self, call: CallState, reason: str | None, *, by: str | None = None) -> None:
        """End a call that the framework has refused. Left open, it would hold up later writes."""
        for question in questions_of(await self.state(), call):
            await self.deny(question, reason, by=by)
        for each in (call.joins, call):
            if each and not each.has_ended:
                await self._runner.withdraw(self.id, each.id)


def tag_of(*identity: object) -> str:
    """A reply's tag, from JSON values that tell it from every other reply of its run."""
    return digest(*identity)[:_TAG_CHARS]


def journal_id(sent_id: str, tag: str) -> str:
    """The id in the journal of the call that a model gave `sent_id`."""
    is_storable = len(sent_id) <= _SENT_ID_CHARS and sent_id.isprintable()
    return f"{sent_id if is_storable else digest(sent_id)}@{tag}"


def proposal(
    sent_id: str, tag: str, name: str, arguments: Mapping[str, Any] | str | None
) -> ToolCall:
    return proposal_of(journal_id(sent_id, tag), name, arguments or {})


def cut_off(call: ToolCall) -> ToolCall:
    """The call as one that a token limit ended. A framework may have completed its JSON."""
    return replace(call, arguments={}, fault="cut_off", raw=call.raw or "")


def questions_of(state: RunState, call: CallState) -> list[CallState]:
    """The pending calls that a decision or a result for `call` is meant for."""
    call = state.calls[(call.joins or call).id]
    return [each for each in (call, *state.inside(call.id)) if each.is_pending]


def question_id(call: CallState) -> str:
    """Differs each time that a call begins to wait."""
    return f"{call.id}/{call.holds if call.phase is Phase.AWAITING_APPROVAL else 'result'}"


def among(questions: Iterable[CallState], shown: Collection[str]) -> list[CallState]:
    """Those that are still as they were when the application was asked."""
    return [question for question in questions if question_id(question) in shown]


def described(call: CallState) -> JsonObject:
    """A pending call as JSON, which a framework can store with its pause."""
    shown = call.snapshot()
    return {
        "id": shown.id,
        "name": shown.name,
        "arguments": call.arguments,
        "waits_for": shown.waits_for,
        "reason": shown.reason,
        "data": shown.data,
    }


def reason_of(answer: Answer) -> str:
    """Why an open call waits."""
    return answer.call.reason or "it waits for an earlier call"


def result_of(answer: Answer) -> ToolResult | None:
    """What to give the model. Files other than images and PDFs become text, or a note."""
    result = answer.call.result
    return result and fitted(Results((result,)), Traits()).results[0]
