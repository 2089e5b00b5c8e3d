"""A `Toolbox` as middleware of a LangChain agent, or as the tool node of a LangGraph graph.

Both run a reply's calls together in one node, since tasks of their own would start in no fixed
order. The calls that wait become one interrupt, in the format of `HumanInTheLoopMiddleware`.
"""

import operator
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import reduce
from typing import Any, Literal, NoReturn, NotRequired

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.func import task
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import interrupt
from typing_extensions import TypedDict

from callsheet.adapters.bridge import (
    Bridge,
    RunId,
    among,
    cut_off,
    described,
    proposal,
    question_id,
    result_of,
    tag_of,
)
from callsheet.concurrency.blocking import block
from callsheet.errors import UsageError
from callsheet.messages import Document, File, ToolResult
from callsheet.providers.media import file_name
from callsheet.text import JsonObject
from callsheet.toolbox import Toolbox
from callsheet.tools.definition import Definition

__all__ = ["ToolboxMiddleware", "ToolboxNode"]

# How each provider's integration says, in `response_metadata`, that a token limit ended a reply.
_CUT_OFF = [
    ("finish_reason", "length"),
    ("finish_reason", "MAX_TOKENS"),
    ("stop_reason", "max_tokens"),
    ("stopReason", "max_tokens"),
    ("done_reason", "length"),
    ("status", "incomplete"),
]
_ALLOWED = {"approval": ["approve", "edit", "reject"], "result": ["respond", "reject", "approve"]}


class ToolboxMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives an agent a toolbox's tools: `create_agent(..., middleware=[ToolboxMiddleware(box)])`.

    List it first, so that other middleware has seen a reply before its calls run. The agent's own
    tools run afterwards, as they did.

    Args:
        toolbox: Its tools get the run's `context` as `ctx.deps`.
        run_id: The run, or a function of the `context` that names it. By default, the `thread_id`.
    """

    def __init__(self, toolbox: Toolbox, *, run_id: RunId | None = None) -> None:
        self._bridge = Bridge(toolbox, run_id)
        self.tools = _tools(self._bridge)

    def after_model(self, state: Any, runtime: Runtime[Any]) -> JsonObject:
        """Called by LangChain."""
        return _Reply(self._bridge, state, self.tools).answer()

    async def aafter_model(self, state: Any, runtime: Runtime[Any]) -> JsonObject:
        """The async form of `after_model`."""
        return await _Reply(self._bridge, state, self.tools).aanswer()

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        """Called by LangChain."""
        return handler(_prepared(request, block(self._bridge.instructions())))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        """The async form of `wrap_model_call`."""
        return await handler(_prepared(request, await self._bridge.instructions()))


class ToolboxNode(RunnableLambda[Any, JsonObject]):
    """Takes the place of a `ToolNode`, in a graph whose state has `messages`.

    Args:
        toolbox: Its tools get the run's `context` as `ctx.deps`.
        run_id: The run, or a function of the `context` that names it. By default, the `thread_id`.

    Attributes:
        tools: For the model's `bind_tools`.
        instructions: What the toolsets, such as skills, need in the system prompt.
    """

    def __init__(self, toolbox: Toolbox, *, run_id: RunId | None = None) -> None:
        bridge = Bridge(toolbox, run_id)

        async def aanswer(state: Any) -> JsonObject:
            return await _Reply(bridge, state).aanswer()

        super().__init__(lambda state: _Reply(bridge, state).answer(), aanswer, name="tools")
        self.tools = _tools(bridge)
        self.instructions = block(bridge.instructions())


class _Reply:
    """The unanswered calls of the model's last message: those to `tools`, or else all.

    LangGraph resumes a node by running it again, and matches answers to interrupts by position. So
    each round is a task, whose stored result has the questions that were really asked.
    """

    def __init__(self, bridge: Bridge, state: Any, tools: Sequence[BaseTool] | None = None) -> None:
        messages = state["messages"] if isinstance(state, Mapping) else state.messages
        position = max(
            (n for n, m in enumerate(messages) if isinstance(m, AIMessage)), default=None
        )
        if position is None:
            raise UsageError("There is no AIMessage in `messages`. Run the model's node first.")
        message = messages[position]
        sent = [*message.tool_calls, *message.invalid_tool_calls]
        # A message's id may be the provider's, which some servers repeat.
        identity = [position, message.id, messages[position - 1].id]
        answered = {m.tool_call_id for m in messages[position:] if isinstance(m, ToolMessage)}
        names = None if tools is None else {tool.name for tool in tools}
        is_cut_off = any(message.response_metadata.get(key) == value for key, value in _CUT_OFF)
        self._sent, self._calls = [], []
        for number, each in enumerate(sent, 1):
            sent_id, name = each["id"] or "", each["name"] or ""
            if sent_id not in answered and (names is None or name in names):
                tag = tag_of(identity, number, name, str(each["args"]))
                call = proposal(sent_id, tag, name, each["args"])
                self._sent.append((sent_id, name))
                self._calls.append(cut_off(call) if is_cut_off and number == len(sent) else call)
        thread = get_config().get("configurable", {}).get("thread_id")
        self._run = bridge.run(get_runtime().context, thread)

    def answer(self) -> JsonObject:
        if not self._calls:
            return {}

        @task
        def callsheet(asked: list[JsonObject], decisions: Sequence[Any]) -> list[JsonObject]:
            return block(self._advance(asked, decisions))

        asked = callsheet([], []).result()
        while asked:
            asked = callsheet(asked, _ask(asked)).result()
        return block(self._results())

    async def aanswer(self) -> JsonObject:
        if not self._calls:
            return {}

        @task
        async def callsheet(asked: list[JsonObject], decisions: Sequence[Any]) -> list[JsonObject]:
            return await self._advance(asked, decisions)

        asked = await callsheet([], [])
        while asked:
            asked = await callsheet(asked, _ask(asked))
        return await self._results()

    async def _advance(self, asked: list[JsonObject], decisions: Sequence[Any]) -> list[JsonObject]:
        """Record the decisions, run what can run, and return the questions that are left."""
        for question, decision in zip(asked, decisions, strict=True):
            await self._record(question, decision)
        answers = await self._run.advance(self._calls)
        pending = {question_id(call): call for answer in answers for call in answer.pending}
        return [{"question": key, **described(call)} for key, call in pending.items()]

    async def _record(self, question: JsonObject, decision: JsonObject) -> None:
        run, message = self._run, decision.get("message")
        for call in among((await run.state()).pending, [question["question"]]):
            match decision["type"]:
                case "approve":  # for a result, this only looks whether it has come
                    await run.approve(call)
                case "edit":
                    await run.approve(call, edits=decision["edited_action"]["args"])
                case "respond":
                    await run.settle(call, value=message)
                case "reject" if question["waits_for"] == "result":
                    await run.settle(call, error=message or "It was not carried out.")
                case "reject":
                    await run.deny(call, message)

    async def _results(self) -> JsonObject:
        """Read from the journal, so that a checkpoint does not hold each result twice."""
        messages = []
        for sent, answer in zip(self._sent, await self._run.advance(self._calls), strict=True):
            result = result_of(answer)
            if result is None:
                raise UsageError(
                    f"Call {answer.call.id!r} has not ended in run {self._run.id!r}. "
                    "Resume the graph with the store and the run_id that it began with."
                )
            messages.append(_message(*sent, result))
        return {"messages": messages}


def _ask(questions: Sequence[JsonObject]) -> Any:
    """Pause the graph. LangGraph refuses an answer that does not fit, and stays paused."""
    request = {
        "action_requests": [
            {
                "name": each["name"],
                "args": each["arguments"],
                "description": each["reason"],
                "id": each["id"],
                "data": each["data"],
            }
            for each in questions
        ],
        "review_configs": [
            {"action_name": each["name"], "allowed_decisions": _ALLOWED[each["waits_for"]]}
            for each in questions
        ],
    }
    decisions = tuple.__class_getitem__(tuple(map(_decision_type, questions)))
    return interrupt(request, response_schema=_typed("Answer", decisions=decisions))["decisions"]


def _decision_type(question: JsonObject) -> Any:
    action = _typed("Action", name=Literal[question["name"]], args=JsonObject)
    fields: dict[str, JsonObject] = {
        "approve": {},
        "edit": {"edited_action": action},
        "reject": {"message": NotRequired[str]},
        "respond": {"message": Any},
    }
    allowed = _ALLOWED[question["waits_for"]]
    kinds = (_typed(kind.title(), type=Literal[kind], **fields[kind]) for kind in allowed)
    return reduce(operator.or_, kinds)


def _typed(title: str, /, **fields: Any) -> Any:
    return TypedDict(title, fields)  # type: ignore[operator]


def _tools(bridge: Bridge) -> list[BaseTool]:
    return list(map(_tool, block(bridge.definitions())))


def _tool(definition: Definition) -> BaseTool:
    def refuse(**_: Any) -> NoReturn:
        raise UsageError(
            f"{definition.name} is run by its ToolboxNode or ToolboxMiddleware, and not by a "
            "ToolNode. List the middleware first, and let no other jump past it to the tools."
        )

    return StructuredTool(
        name=definition.name,
        description=definition.description,
        args_schema=definition.parameters,
        func=refuse,
    )


def _message(sent_id: str, name: str, result: ToolResult) -> ToolMessage:
    blocks: list[str | JsonObject] = [{"type": "text", "text": result.text}]
    return ToolMessage(
        [*blocks, *map(_block, result.files)] if result.files else result.text,
        tool_call_id=sent_id,
        name=name,
        status="error" if result.is_error else "success",
    )


def _block(file: File) -> JsonObject:
    data = {"base64": b64encode(file.data).decode(), "mime_type": file.media_type}
    if isinstance(file, Document):
        return {"type": "file", **data, "extras": {"filename": file_name(file)}}
    return {"type": "image", **data}


def _prepared(request: ModelRequest[Any], instructions: str) -> ModelRequest[Any]:
    if instructions:
        blocks: list[Any] = request.system_message.content_blocks if request.system_message else []
        system = SystemMessage([*blocks, {"type": "text", "text": instructions}])
        request = request.override(system_message=system)
    # Only the classes for OpenAI's protocols have this field.
    if not getattr(request.model, "use_responses_api", True):
        request = request.override(messages=_with_files_moved(request.messages))
    return request


def _with_files_moved(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Chat Completions takes no file in a result, so each goes in a user message after them."""
    moved: list[AnyMessage] = []
    files: list[Any] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if isinstance(message, ToolMessage) and isinstance(message.content, list):
            found = [b for b in message.content_blocks if b["type"] in ("image", "file")]
            if found:
                heading = f"Files in the result of call {message.tool_call_id}:"
                files += [{"type": "text", "text": heading}, *found]
                message = message.model_copy(update={"content": message.text})
        moved.append(message)
        if files and not isinstance(following, ToolMessage):
            moved.append(HumanMessage(files))
            files = []
    return moved
