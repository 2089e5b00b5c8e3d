"""Sends eval cases to a model and collects the results."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from callsheet.agent import Agent
from callsheet.errors import ToolError
from callsheet.journal.memory import MemoryStorage
from callsheet.messages import ToolCall, Usage
from callsheet.policy.scrub import Scrubber
from callsheet.providers.backend import Choice
from callsheet.providers.errors import ProviderError
from callsheet.providers.model import Model, backend_of
from callsheet.providers.prompts import as_prompt
from callsheet.tools.catalog import Catalog
from callsheet.workbench.evals.cases import Case
from callsheet.workbench.evals.formats import MadeCall
from callsheet.workbench.evals.results import Result, ResultsFile
from callsheet.workbench.evals.stored_runs import first_exchange

_UNREADABLE_CALL = MadeCall("(unreadable)", {}, unreadable=True)

GIVE_UP_AFTER = 5  # provider failures in a row


class _Response(NamedTuple):
    calls: list[MadeCall]
    text: str
    usage: Usage


@dataclass(frozen=True, slots=True)
class CaseRunner:
    """Runs one case. Without `execute`, it takes the model's first reply and runs no tool."""

    model: Model
    instructions: str | None = None
    execute: bool = False

    async def run(self, case: Case) -> Result:
        """Ask the model. A provider's error is returned as the result's `failure`."""
        respond = self._whole_run if self.execute else self._first_reply
        started = time.perf_counter()
        try:
            calls, text, usage = await respond(case, case.spec.instructions or self.instructions)
        except ProviderError as error:
            if error.kind != "bad_call":  # a bad call is the model's mistake, so it is scored
                failure = Scrubber().text(f"{error.kind}: {error}")
                return Result(id=case.id, case=case.spec, failure=failure)
            calls, text, usage = [_UNREADABLE_CALL], "", Usage()
        seconds = round(time.perf_counter() - started, 3)
        return Result(
            id=case.id, case=case.spec, calls=calls, text=text, usage=usage, seconds=seconds
        )

    async def _first_reply(self, case: Case, instructions: str | None) -> _Response:
        definitions = [case.catalog.definition(tool) for tool in case.catalog.tools]
        conversation = backend_of(self.model).prefix(instructions, definitions).converse()
        reply = await conversation.reply([as_prompt(case.spec.prompt)], Choice(), lambda _: None)
        calls = [_made_call(call, case.catalog) for call in reply.calls]
        if reply.stop == "invalid" and not calls:
            calls = [_UNREADABLE_CALL]
        return _Response(calls, reply.text, reply.usage)

    async def _whole_run(self, case: Case, instructions: str | None) -> _Response:
        storage = MemoryStorage()
        agent = Agent(self.model, case.catalog.tools, instructions=instructions, store=storage)
        run = await agent.arun(case.spec.prompt)
        _, replies = await first_exchange(storage, run.id)
        calls = [_made_call(call, case.catalog) for reply in replies for call in reply]
        return _Response(calls, run.text, run.usage)


def _made_call(call: ToolCall, catalog: Catalog) -> MadeCall:
    tool = catalog.find(call.name)
    name = tool.full_name if tool else call.name
    if call.fault or not tool:
        return MadeCall(name, call.arguments, unreadable=bool(call.fault))
    try:
        tool.validate(call.arguments)
    except ToolError as error:
        return MadeCall(name, call.arguments, refusal=str(error))
    return MadeCall(name, call.arguments)


def remaining(cases: Sequence[Case], file: ResultsFile) -> list[Case]:
    """List the cases that still need a reply.

    Those that failed before come last, so that failing again cannot block the new ones.
    """
    asked = file.results
    new = [case for case in cases if case.id not in asked]
    return new + [case for case in cases if case.id in asked and asked[case.id].failure]


async def run_cases(
    runner: CaseRunner,
    cases: Sequence[Case],
    record: Callable[[Result], None],
    concurrency: int,
) -> None:
    """Run the cases concurrently and `record` each result. Stop if the provider keeps failing."""
    queue = iter(cases)
    failures = 0

    async def work() -> None:
        nonlocal failures
        while failures < GIVE_UP_AFTER and (case := next(queue, None)):
            result = await runner.run(case)
            failures = failures + 1 if result.failure else 0
            record(result)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(cases))):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
