"""A `Toolbox` as the tools of an agent of the OpenAI Agents SDK.

The SDK can pause a call only before it invokes the tool, by `needs_approval`. But whether a call
has to wait is known only by trying it. So `needs_approval` takes the call as far as it goes, and
the tool then reads its result from the journal.

Neither is shown the whole reply. An agent hook records that first, and both find their call, and
those ahead of it, in the journal.
"""

import secrets
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ModelResponse,
    RunContextWrapper,
    ToolApprovalItem,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext

from callsheet.adapters.bridge import (
    Bridge,
    Conversation,
    RunId,
    journal_id,
    proposal,
    questions_of,
    reason_of,
    result_of,
    tag_of,
)
from callsheet.concurrency.blocking import block
from callsheet.errors import UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.state import RunState
from callsheet.messages import Document, File
from callsheet.providers.media import file_name
from callsheet.runtime.direct import Answer, as_sent
from callsheet.toolbox import Toolbox
from callsheet.tools.definition import Definition

__all__ = ["with_toolbox"]

AgentT = TypeVar("AgentT", bound=Agent[Any])

# The SDK pauses a call only once. An identical call joins this one, and can pause again.
_STILL_WAITING = (
    "This call has not ended: {reason}. Make the same call again to wait for its result. It will "
    "not be carried out twice."
)


def with_toolbox(agent: AgentT, toolbox: Toolbox, *, run_id: RunId) -> AgentT:
    """A copy of the agent that has the toolbox's tools too. A call that waits is an interruption.

    Args:
        agent: It keeps its own tools and hooks.
        toolbox: Its tools get the run's `context` as `ctx.deps`.
        run_id: The conversation's run, or a function of the `context` that names it.
    """
    bridge = Bridge(toolbox, run_id)
    definitions = block(bridge.definitions())
    hooks = _Hooks(bridge, {definition.name for definition in definitions}, agent.hooks)

    async def instructions(context: RunContextWrapper[Any], _: Agent[Any]) -> str:
        parts = [await agent.get_system_prompt(context), await bridge.instructions()]
        return "\n\n".join(filter(None, parts))

    copy: Any = agent.clone(
        tools=[*agent.tools, *(_tool(bridge, definition) for definition in definitions)],
        hooks=hooks,
        instructions=instructions if block(bridge.instructions()) else agent.instructions,
    )
    return copy  # type: ignore[no-any-return]


def _tool(bridge: Bridge, definition: Definition) -> FunctionTool:
    async def needs_approval(context: RunContextWrapper[Any], _: object, sent_id: str) -> bool:
        return (await _advance(bridge, context, sent_id)).call.result is None

    async def invoke(context: ToolContext[Any], _: str) -> Any:
        answer = await _advance(bridge, context, context.tool_call_id)
        result = result_of(answer)
        if result is None:
            return _STILL_WAITING.format(reason=reason_of(answer).rstrip("."))
        if result.files:
            return [ToolOutputText(text=result.text), *map(_output, result.files)]
        return result.text

    return FunctionTool(
        definition.name,
        definition.description,
        definition.parameters,
        invoke,
        strict_json_schema=False,
        needs_approval=needs_approval,
    )


async def _advance(bridge: Bridge, context: RunContextWrapper[Any], sent_id: str) -> Answer:
    """Take a call as far as it goes, with those ahead of it, whose own tasks may be slower."""
    run = bridge.run(context.context)
    state = await run.state()
    start = journal_id(sent_id, _scope(context))
    call = _latest(state.calls, start) or _latest(state.calls.whole(), start)
    if call is None:
        raise UsageError(
            f"Run {run.id!r} has no call {sent_id!r}. Resume with the store and the run_id that "
            "the run began with, and give an agent its hooks before `with_toolbox`."
        )
    tag = call.id.rpartition("@")[2]
    ahead = [c for c in state.direct.values() if c.turn < call.turn and c.id.endswith(f"@{tag}")]
    await _drop_rejected(run, context, state)
    proposals = [as_sent(state, each.id) for each in (*ahead, call)]
    while True:
        answers = await run.advance(proposals)
        if all(answer.call.result for answer in answers):
            return answers[-1]
        state = await run.state()
        approved = [q for answer in answers for q in _approved(context, state, answer.state)]
        # The task of another call may have passed on an approval since these were answered.
        waited_on = [state.calls[q.id] for answer in answers for q in answer.pending]
        if not approved and all(question.is_pending for question in waited_on):
            return answers[-1]
        for question in approved:
            await run.approve(question)


def _latest(calls: Mapping[str, CallState], start: str) -> CallState | None:
    found = (call for call in calls.values() if call.id.startswith(start))
    return max(found, key=lambda call: call.turn, default=None)


def _approved(
    context: RunContextWrapper[Any], state: RunState, call: CallState
) -> Iterator[CallState]:
    """The questions that the SDK's approval of a call answers.

    That approval stays set, so it must not answer what the call goes on to ask.
    """
    name = as_sent(state, call.id).name
    if not context.is_tool_approved(name, _sent_id(call)):
        return
    is_for_all_calls = context.is_tool_approved(name, secrets.token_hex(8))
    asker = state.calls[(call.joins or call).id]
    parts = (asker, *state.inside(asker.id))
    has_been_used = any(each.decided or each.settled or each.holds > 1 for each in parts)
    for question in questions_of(state, call):
        if question.phase is not Phase.AWAITING_APPROVAL:
            continue
        if is_for_all_calls:  # nobody has been warned of an earlier call in doubt
            if not (question.held and question.held.repeats):
                yield question
        elif not has_been_used or (call.joins and question is asker):
            yield question


async def _drop_rejected(
    run: Conversation, context: RunContextWrapper[Any], state: RunState
) -> None:
    """The SDK answers a rejected call itself, and tells no tool or hook."""
    for call in list(state.direct.values()):
        name, sent_id = as_sent(state, call.id).name, _sent_id(call)
        is_of_this_run = call.id.startswith(journal_id(sent_id, _scope(context)))
        if is_of_this_run and context.is_tool_approved(name, sent_id) is False:
            await run.drop(call, context.get_rejection_message(name, sent_id))


def _scope(context: RunContextWrapper[Any]) -> str:
    """Tells the SDK's runs apart, and stays the same when one is resumed."""
    items: list[Any] = context.turn_input
    return tag_of([item.get("content") for item in items if item.get("role") == "user"])[:8]


def _sent_id(call: CallState) -> str:
    return call.id.rpartition("@")[0]


def _output(file: File) -> ToolOutputImage | ToolOutputFileContent:
    url = f"data:{file.media_type};base64,{b64encode(file.data).decode()}"
    if isinstance(file, Document):
        return ToolOutputFileContent(file_data=url, filename=file_name(file))
    return ToolOutputImage(image_url=url)


class _Hooks(AgentHooks[Any]):
    """Records replies and rejections, and passes every event on to the agent's own hooks."""

    def __init__(self, bridge: Bridge, names: set[str], own: AgentHooks[Any] | None) -> None:
        self._bridge = bridge
        self._names = names
        self._own = own or AgentHooks()

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Any, system_prompt: Any, input_items: Any
    ) -> None:
        if any(item.get("type") == "function_call_output" for item in input_items):
            run = self._bridge.run(context.context)
            await _drop_rejected(run, context, await run.state())
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Any, response: ModelResponse
    ) -> None:
        await self._own.on_llm_end(context, agent, response)
        # This hook sees a reply only when it is new, so the tag can be random.
        tag = _scope(context) + secrets.token_hex(4)
        items: list[Any] = response.output
        calls = {}
        for item in items:
            if item.type == "function_call" and item.name in self._names:
                call = calls[item.call_id] = proposal(item.call_id, tag, item.name, item.arguments)
                # The SDK pauses for arguments that it cannot parse, without asking the tool.
                if call.fault:  # the toolbox refuses such a call, so to approve it runs nothing
                    context.approve_tool(ToolApprovalItem(agent, item))
        await self._bridge.run(context.context).propose(list(calls.values()))

    async def on_start(self, *details: Any, **named: Any) -> None:
        await self._own.on_start(*details, **named)

    async def on_end(self, *details: Any, **named: Any) -> None:
        await self._own.on_end(*details, **named)

    async def on_handoff(self, *details: Any, **named: Any) -> None:
        await self._own.on_handoff(*details, **named)

    async def on_tool_start(self, *details: Any, **named: Any) -> None:
        await self._own.on_tool_start(*details, **named)

    async def on_tool_end(self, *details: Any, **named: Any) -> None:
        await self._own.on_tool_end(*details, **named)
