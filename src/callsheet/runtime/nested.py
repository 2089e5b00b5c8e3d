"""Scripts and sub-agents: tools that make calls of their own, through the same pipeline.

Each runs in a nested session, in its caller's journal. When a call inside has to wait, the outer
call stays open. It is invoked again later, as after a crash, and finds in the journal how far it
had come.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, Unpack

from callsheet.calls import Call
from callsheet.errors import ToolError
from callsheet.journal.calls import stored_content
from callsheet.journal.records import Answered, Callee, Resumed
from callsheet.messages import Prompt, Reply, ToolCall
from callsheet.providers.backend import Choice
from callsheet.providers.errors import ProviderError
from callsheet.runtime.builtins import FINAL_ANSWER
from callsheet.runtime.calls.batch import Batch
from callsheet.runtime.calls.failures import Parked
from callsheet.runtime.calls.turn import Turn
from callsheet.runtime.config import Composite, RunConfig, composite_of
from callsheet.runtime.loop import Loop
from callsheet.runtime.request import RequestPlanner
from callsheet.runtime.session import RunContext, Session
from callsheet.text import JsonObject, clean_json
from callsheet.tools.context import Context
from callsheet.tools.options import ToolOptions
from callsheet.tools.tool import Tool, tool

P = ParamSpec("P")
R = TypeVar("R")


def as_composite(made: Tool[P, R], composite: Composite) -> Tool[P, R]:
    """Mark an async tool whose only effects are its inner calls, which are judged one by one."""
    marked = made.with_options(timeout=None, retries=0, allow_tainted=True)
    marked.invoker.role = composite
    return marked


def subagent(config: RunConfig, planner: RequestPlanner, **options: Unpack[ToolOptions]) -> Tool:
    """An agent as a tool."""

    async def delegate(ctx: Context[Any], task: str) -> Any:
        """Hand a task to another agent.

        Args:
            task: All that the agent needs to know. It sees nothing of this conversation.
        """
        if not task.strip():
            raise ToolError("The task is empty.", fixable=True)
        await config.view()
        session = _nested_session(ctx)
        is_new = not session.state.messages
        session.record(Resumed())
        try:
            run = await Loop(session, planner).advance(Prompt(task) if is_new else None)
        except ProviderError as error:
            raise ToolError(f"The agent's model failed: {error}", unknown=False) from error
        if session.state.batch:
            raise Parked
        if run.status != "done":
            raise ToolError(f"The agent stopped: {run.reason}.\n{run.text}")
        final = session.state.final
        if final and final.answered and final.answered.tool != FINAL_ANSWER:
            # The live value has not been through this agent's own scrubber.
            content = stored_content(final.answered)
            files = final.answered.images + final.answered.documents
            return [content, *files] if files else content
        return run.output

    inventory = config.inventory
    only_reads = all(inner.options.effect == "read" for inner in inventory.fixed.tools)
    made = tool(delegate, effect="read" if only_reads and not inventory.toolsets else "idempotent")
    composite = Composite(config, plans_with_deps=planner.may_read_deps)
    return as_composite(made, composite).with_options(**options)


class ScriptCalls:
    """A script's calls. To the pipeline the script is a model, and each batch a reply.

    Attributes:
        callees: By their names in the script, the tools as they were when it was written.
    """

    def __init__(self, context: Context[Any]) -> None:
        self._session = session = _nested_session(context)
        self.callees: Mapping[str, Callee] = session.state.calls[context.call_id].callees
        # Format 1 has no callees. There, the calls made so far show the versions.
        made = session.state.inside(context.call_id)
        self._versions = {c.proposal.name: c.version for c in made if c.parent == context.call_id}
        self._versions |= {callee.tool: callee.version for callee in self.callees.values()}
        self._made = 0

    async def make(self, calls: Sequence[tuple[str, JsonObject]]) -> list[Call]:
        """Run a batch, or answer it from the journal. Raises `Parked` if a call has to wait."""
        session, state = self._session, self._session.state
        proposals = tuple(ToolCall("", name, clean_json(arguments)) for name, arguments in calls)
        if self._made == len(state.replies):
            turn = Turn(session, Choice(), self._versions)
            turn.conclude(Reply(calls=proposals))
            await self._run(turn.batch)
        elif [replace(call, id="") for call in state.replies[self._made].calls] != list(proposals):
            raise ToolError(
                "The script was resumed and made other calls than before, so it was stopped. "
                "The calls that it had made stand."
            )
        elif self._made == len(state.replies) - 1 and state.batch:
            await self._run(Batch.reopen(session))
        made = [state.calls[proposal.id] for proposal in state.replies[self._made].calls]
        self._made += 1
        # The stored first answers, so that the script sees the same whenever it is replayed.
        return [
            replace(call.ended_as(call.answered), value=stored_content(call.answered))
            for call in made
            if call.answered
        ]

    async def _run(self, batch: Batch) -> None:
        if not await batch.run():
            raise Parked
        self._session.record(Answered())


def _nested_session(context: Context[Any]) -> Session:
    assert isinstance(context, RunContext)
    outer = context.session
    called = outer.catalog.find(outer.state.calls[context.call_id].tool_name)
    return outer.nested(context.call_id, composite_of(called))
