from asyncio import to_thread
from pathlib import Path
from typing import Any, NoReturn

from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool
from pydantic_ai.capabilities import Hooks, RetryOnModelErrors
from pydantic_ai.conversation import Conversation
from pydantic_ai.exceptions import ToolFailed

from contestants.faulted import PROMPT, Case
from contestants.pydantic_ai import model_at

# The package comes with no store on disk.
SAVED, CONVERSATION = Path("conversation.json"), TypeAdapter(Conversation)


def build(case: Case) -> Agent[None, Any]:
    tools = [
        Tool(each, requires_approval=case.needs_approval, sequential=case.remedy == "order")
        for each in case.functions
    ]
    remedies = {"raises": [Hooks(tool_execute_error=report)], "dropped": [RetryOnModelErrors()]}
    capabilities = remedies.get(case.remedy, [])
    if case.toolbox:
        from callsheet.adapters.pydantic_ai import ToolboxCapability

        tools, capabilities = [], [ToolboxCapability(case.toolbox), *capabilities]
    return Agent(
        model_at(case.url),
        tools=tools,
        output_type=[str, DeferredToolRequests],
        capabilities=capabilities,
    )


def report(ctx: RunContext[None], *, error: Exception, **details: object) -> NoReturn:
    raise ToolFailed(type(error).__name__)


async def start(case: Case) -> bool:
    return await advance(case, user_prompt=PROMPT)


async def resume(case: Case) -> bool:
    conversation = CONVERSATION.validate_json(await to_thread(SAVED.read_bytes))
    approvals = conversation.deferred_tool_requests.build_results(approve_all=True)
    return await advance(case, conversation=conversation, deferred_tool_results=approvals)


async def advance(case: Case, **arguments: Any) -> bool:
    async with build(case).run_stream_events(**arguments) as events:
        async for event in events:
            last = event
    await to_thread(SAVED.write_bytes, CONVERSATION.dump_json(last.result.conversation))
    return isinstance(last.result.output, DeferredToolRequests)
