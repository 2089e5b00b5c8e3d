"""Each framework's agent with its adapter, behind one interface.

A driver pauses and resumes in its framework's own way. `saved` is what an application would keep
of a paused run, and any driver of that framework can resume from it, any number of times.
"""

from copy import deepcopy

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from callsheet.adapters.langchain import ToolboxMiddleware, ToolboxNode
from callsheet.adapters.openai_agents import with_toolbox
from callsheet.adapters.pydantic_ai import ToolboxCapability

RUN = "chat-1"


class Driver:
    """`waiting` has the names of the tools whose calls the framework has paused for.

    `resume` takes, for each of them, True to approve, or a reason to deny.
    """

    def __init__(self, provider, toolbox, protocol="openai-chat", **options):
        self.url, self.is_chat = provider.base_url(protocol), protocol == "openai-chat"
        self.client = AsyncOpenAI(base_url=self.url, api_key="unused", max_retries=0)
        self.waiting, self.saved = [], None
        self.agent = self.build(toolbox, **options)


class PydanticAI(Driver):
    def build(self, toolbox, capabilities=()):
        kind = OpenAIChatModel if self.is_chat else OpenAIResponsesModel
        return pydantic_ai.Agent(
            kind("scripted", provider=OpenAIProvider(openai_client=self.client)),
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[ToolboxCapability(toolbox), *capabilities],
        )

    async def start(self, prompt="Go.", deps=None):
        await self.run(user_prompt=prompt, deps=deps, conversation_id=RUN)

    async def resume(self, *decisions):
        answers = [each if each is True else pydantic_ai.ToolDenied(each) for each in decisions]
        await self.answer(approvals=dict(zip(self.saved[1], answers, strict=True)))

    async def answer(self, **results):
        await self.run(
            message_history=pydantic_ai.ModelMessagesTypeAdapter.validate_json(self.saved[0]),
            deferred_tool_results=pydantic_ai.DeferredToolResults(**results),
        )

    async def run(self, **arguments):
        result = await self.agent.run(**arguments)
        self.output = result.output
        calls = [] if isinstance(self.output, str) else self.output.calls + self.output.approvals
        self.waiting = [call.tool_name for call in calls]
        self.saved = result.all_messages_json(), [call.tool_call_id for call in calls]


class LangChain(Driver):
    CONFIG = {"configurable": {"thread_id": RUN}}  # noqa: RUF012

    def model(self):
        return ChatOpenAI(
            model="scripted",
            base_url=self.url,
            api_key="unused",
            max_retries=0,
            use_responses_api=not self.is_chat,
            root_async_client=self.client,
            async_client=self.client.chat.completions,
        )

    def build(self, toolbox, own_tools=(), middleware=()):
        middleware = [ToolboxMiddleware(toolbox), *middleware]
        return create_agent(self.model(), own_tools, middleware=middleware)

    async def start(self, prompt="Go.", deps=None):
        self.saved = None
        await self.run({"messages": [("user", prompt)]}, context=deps)

    async def resume(self, *decisions):
        await self.answer(
            *(
                {"type": "approve"} if each is True else {"type": "reject", "message": each}
                for each in decisions
            )
        )

    async def answer(self, *decisions):
        await self.run(Command(resume={"decisions": list(decisions)}))

    async def run(self, given, **options):
        saver = self.agent.checkpointer = InMemorySaver()
        if self.saved:
            saver.storage, saver.writes, saver.blobs = deepcopy(self.saved)
        try:
            self.output = await self.agent.ainvoke(given, self.CONFIG, **options)
        finally:
            self.saved = saver.storage, saver.writes, saver.blobs
        self.requests = [
            request
            for pause in self.output.get("__interrupt__", ())
            for request in pause.value["action_requests"]
        ]
        self.waiting = [request["name"] for request in self.requests]


class LangGraph(LangChain):
    def build(self, toolbox):
        node = ToolboxNode(toolbox)
        model = self.model().bind_tools(node.tools)

        async def ask(state):
            return {
                "messages": [
                    await model.ainvoke([node.instructions or "Help.", *state["messages"]])
                ]
            }

        graph = StateGraph(MessagesState).add_node("model", ask).add_node("tools", node)
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile()


class OpenAIAgents(Driver):
    def build(self, toolbox, **options):
        kind = agents.OpenAIChatCompletionsModel if self.is_chat else agents.OpenAIResponsesModel
        agent = agents.Agent(name="clerk", model=kind("scripted", self.client), **options)
        return with_toolbox(agent, toolbox, run_id=RUN)

    async def start(self, prompt="Go.", deps=None, **options):
        await self.run(prompt, context=deps, **options)

    async def resume(self, *decisions, always=False, **options):
        state = await agents.RunState.from_string(self.agent, self.saved)
        for item, decision in zip(state.get_interruptions(), decisions, strict=True):
            if decision is True:
                state.approve(item, always_approve=always)
            elif decision:
                state.reject(item, always_reject=always, rejection_message=decision)
        await self.run(state, **options)

    async def run(self, given, **options):
        result = await agents.Runner.run(self.agent, given, **options)
        self.waiting = [item.name for item in result.interruptions]
        self.saved = result.to_state().to_string()
