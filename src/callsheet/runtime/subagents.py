"""An agent as a tool. Its conversation is part of its caller's journal."""

from typing import Any, Unpack

from callsheet.errors import ToolError
from callsheet.journal.calls import stored_content
from callsheet.journal.records import Resumed
from callsheet.messages import Prompt
from callsheet.providers.errors import ProviderError
from callsheet.runtime.director import Director
from callsheet.runtime.failures import Parked
from callsheet.runtime.inner import composite
from callsheet.runtime.job import job_of
from callsheet.runtime.loop import Loop
from callsheet.runtime.output import FINAL_ANSWER
from callsheet.runtime.rules import Rules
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
            raise ToolError(f"The agent's model failed: {error}", unknown=False) from error
        if run.status == "waiting":
            raise Parked
        if run.status != "done":
            raise ToolError(f"The agent stopped: {run.reason}.\n{run.text}")
        final = session.state.final
        if final and final.finished and final.finished.tool != FINAL_ANSWER:
            # The live value has not been through this agent's own scrubber.
            content, images = stored_content(final.finished), final.finished.images
            return [content, *images] if images else content
        return run.output

    inventory = rules.inventory
    only_reads = all(inner.options.effect == "read" for inner in inventory.fixed.tools)
    made = tool(delegate, effect="read" if only_reads and not inventory.toolsets else "idempotent")
    return composite(made, inventory).with_options(**options)
