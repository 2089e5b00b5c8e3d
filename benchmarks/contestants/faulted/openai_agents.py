from asyncio import to_thread
from pathlib import Path

from agents import (
    Agent,
    ModelRetrySettings,
    ModelSettings,
    RunConfig,
    Runner,
    RunState,
    ToolExecutionConfig,
    function_tool,
    retry_policies,
)

from contestants.faulted import PROMPT, Case
from contestants.openai_agents import model_at

SAVED = Path("state.json")
RETRY = ModelRetrySettings(max_retries=2, policy=retry_policies.network_error())
REMEDIES = {
    "order": RunConfig(tool_execution=ToolExecutionConfig(max_function_tool_concurrency=1)),
    "unknown": RunConfig(tool_not_found_behavior="return_error_to_model"),
    "dropped": RunConfig(model_settings=ModelSettings(retry=RETRY)),
}


def build(case: Case) -> Agent:
    if case.toolbox:
        from callsheet.adapters.openai_agents import with_toolbox

        return with_toolbox(Agent("clerk", model=model_at(case.url)), case.toolbox, run_id="run")
    tools = [function_tool(each, needs_approval=case.needs_approval) for each in case.functions]
    return Agent(name="clerk", model=model_at(case.url), tools=tools)


async def start(case: Case) -> bool:
    return await advance(case, build(case), PROMPT)


async def resume(case: Case) -> bool:
    agent = build(case)
    state = await RunState.from_string(agent, await to_thread(SAVED.read_text))
    for interruption in state.get_interruptions():
        state.approve(interruption)
    return await advance(case, agent, state)


async def advance(case: Case, agent: Agent, given: str | RunState) -> bool:
    result = Runner.run_streamed(agent, given, run_config=REMEDIES.get(case.remedy))
    async for _ in result.stream_events():
        pass
    await to_thread(SAVED.write_text, result.to_state().to_string())
    return bool(result.interruptions)
