"""An agent as a tool. Its conversation is part of its caller's journal."""

from typing import Any, Unpack

from callsheet.errors import ProviderError, ToolError
from callsheet.journal.records import Resumed
from callsheet.messages import Prompt
from callsheet.runtime.director import Director
from callsheet.runtime.failures import Parked
from callsheet.runtime.inner import composite
from callsheet.runtime.job import job_of
from callsheet.runtime.loop import Loop
from callsheet.runtime.rules import Rules
from callsheet.runtime.session import Session
from callsheet.tools.context import Context
from callsheet.tools.options import ToolOptions
from callsheet.tools.tool import Tool, tool


def subagent(rules: Rules, director: Director, **options: Unpack[ToolOptions]) -> Tool:
    async def delegate(ctx: Context[Any], task: str) -> Any:
        """Hand a task to another agent.

        Args:
            task: All that the agent needs to know. It sees nothing of this conversation.
        """
        if not task.strip():
            raise ToolError("The task is empty.", fixable=True)
        job = job_of(ctx)
        session = job.session.nested(job.id, rules, await rules.menu())
        is_new = not session.state.messages
        session.record(Resumed())
        try:
            run = await Loop(session, director).advance(Prompt(task) if is_new else None)
        except ProviderError as error:
            raise _unfinished(session, f"its model failed: {error}") from error
        if run.status == "waiting":
            raise Parked
        if run.status != "done":
            raise _unfinished(session, f"{run.reason}. Its last words were: {run.text or 'none'}")
        return run.output

    inventory = rules.inventory
    only_reads = all(inner.options.effect == "read" for inner in inventory.fixed.tools)
    made = tool(delegate, effect="read" if only_reads and not inventory.toolsets else "idempotent")
    return composite(made).with_options(**options)


def _unfinished(session: Session, why: str) -> ToolError:
    """The caller must learn what was done, or it would ask for it again."""
    calls = (
        session.state.calls[call.id] for reply in session.state.replies for call in reply.calls
    )
    done = [
        f"{call.tool_name} ({call.proposal.id})"
        for call in calls
        if call.started and call.started.effect != "read" and call.is_spent
    ]
    effects = (
        f"\nThese calls of its have or may have taken effect: {', '.join(done)}." if done else ""
    )
    return ToolError(f"The agent did not finish: {why}{effects}")
