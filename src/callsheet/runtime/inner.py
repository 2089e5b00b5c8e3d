"""Tools that make calls of their own, which take the same path as the model's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from callsheet.calls import Call
from callsheet.errors import ToolError
from callsheet.journal.calls import stored_content
from callsheet.journal.records import Answered
from callsheet.messages import Reply, ToolCall
from callsheet.providers.backend import Choice
from callsheet.runtime.batch import Batch, settle
from callsheet.runtime.failures import Parked
from callsheet.runtime.job import job_of
from callsheet.runtime.menu import Menu
from callsheet.runtime.rules import Rules
from callsheet.runtime.turn import Turn
from callsheet.text import JsonObject, clean_json
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.tool import Tool
from callsheet.tools.toolset import Inventory

P = ParamSpec("P")
R = TypeVar("R")


def composite(tool: Tool[P, R], inner: Inventory) -> Tool[P, R]:
    """Mark an async tool whose only effects are its inner calls, which are judged one by one.

    After a crash or a pause it is invoked again, and finds in the journal how far it had come.
    """
    marked = tool.with_options(timeout=None, retries=0, allow_tainted=True)
    marked.invoker.role = inner
    return marked


class InnerCalls:
    """A script's calls. To the pipeline the script is a model, and each batch a reply."""

    def __init__(self, context: Context[Any], catalog: Catalog) -> None:
        job = job_of(context)
        rules = Rules((), limits=job.session.rules.limits, scrub=False)
        self._session = job.session.nested(job.id, rules, Menu(catalog))
        self._made = 0

    async def make(self, calls: Sequence[tuple[str, JsonObject]]) -> list[Call]:
        """Run a batch, or answer it from the journal. Raises `Parked` if it waits for approval."""
        session, state = self._session, self._session.state
        proposals = tuple(ToolCall("", name, clean_json(arguments)) for name, arguments in calls)
        if self._made == len(state.replies):
            turn = Turn(session, Choice())
            turn.conclude(Reply(calls=proposals))
            await self._settle(turn.batch)
        elif [replace(call, id="") for call in state.replies[self._made].calls] != list(proposals):
            raise ToolError(
                "The script was resumed and made other calls than before, so it was stopped. "
                "The calls that it had made stand."
            )
        elif self._made == len(state.replies) - 1 and state.batch:
            await self._settle(Batch.reopen(session))
        made = [state.calls[proposal.id] for proposal in state.replies[self._made].calls]
        self._made += 1
        # Stored values, so that the script sees the same the first time and after a resume.
        return [replace(call.snapshot(), value=stored_content(call.finished)) for call in made]

    async def _settle(self, batch: Batch) -> None:
        if not await settle(self._session, batch):
            raise Parked
        self._session.record(Answered())
