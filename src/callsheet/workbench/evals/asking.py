"""Put one case to a model."""

import time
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
from callsheet.workbench.evals.calls import MadeCall
from callsheet.workbench.evals.cases import Case
from callsheet.workbench.evals.results import Result
from callsheet.workbench.evals.stored import first_exchange

_BOTCHED = MadeCall("(unreadable)", {}, unreadable=True)


class _Response(NamedTuple):
    calls: list[MadeCall]
    text: str
    usage: Usage


@dataclass(frozen=True, slots=True)
class Asker:
    """Unless told to `execute`, it takes the model's first reply, and no tool runs."""

    model: Model
    instructions: str | None = None
    execute: bool = False

    async def ask(self, case: Case) -> Result:
        respond = self._whole_run if self.execute else self._first_reply
        started = time.perf_counter()
        try:
            calls, text, usage = await respond(case, case.spec.instructions or self.instructions)
        except ProviderError as error:
            if error.kind != "bad_call":  # which is the model's mistake, not the provider's
                failure = Scrubber().text(f"{error.kind}: {error}")
                return Result(id=case.id, case=case.spec, failure=failure)
            calls, text, usage = [_BOTCHED], "", Usage()
        seconds = round(time.perf_counter() - started, 3)
        return Result(
            id=case.id, case=case.spec, calls=calls, text=text, usage=usage, seconds=seconds
        )

    async def _first_reply(self, case: Case, instructions: str | None) -> _Response:
        definitions = [case.catalog.definition(tool) for tool in case.catalog.tools]
        conversation = backend_of(self.model).prefix(instructions, definitions).converse()
        reply = await conversation.reply([as_prompt(case.spec.prompt)], Choice(), lambda _: None)
        calls = [_made(call, case.catalog) for call in reply.calls]
        if reply.stop == "invalid" and not calls:
            calls = [_BOTCHED]
        return _Response(calls, reply.text, reply.usage)

    async def _whole_run(self, case: Case, instructions: str | None) -> _Response:
        storage = MemoryStorage()
        agent = Agent(self.model, case.catalog.tools, instructions=instructions, store=storage)
        run = await agent.arun(case.spec.prompt)
        _, replies = await first_exchange(storage, run.id)
        calls = [_made(call, case.catalog) for reply in replies for call in reply]
        return _Response(calls, run.text, run.usage)


def _made(call: ToolCall, catalog: Catalog) -> MadeCall:
    tool = catalog.find(call.name)
    name = tool.full_name if tool else call.name
    if call.fault or not tool:
        return MadeCall(name, call.arguments, unreadable=bool(call.fault))
    try:
        tool.validate(call.arguments)
    except ToolError as error:
        return MadeCall(name, call.arguments, refusal=str(error))
    return MadeCall(name, call.arguments)
