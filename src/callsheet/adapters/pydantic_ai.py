"""A `Toolbox` as a capability of a pydantic-ai agent.

pydantic-ai still makes each call, so its hooks, limits and events apply. The capability records
each reply's calls beforehand, and the answers that the application gives to deferred ones.
"""

from collections.abc import Sequence
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    CallToolsNode,
    ModelRequestNode,
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from callsheet.adapters.bridge import (
    Bridge,
    Conversation,
    RunId,
    among,
    cut_off,
    described,
    journal_id,
    proposal,
    question_id,
    questions_of,
    reason_of,
    result_of,
    tag_of,
)
from callsheet.errors import UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.state import RunState
from callsheet.messages import ToolCall, ToolResult
from callsheet.providers.arguments import parse_call
from callsheet.runtime.builtins import call_tool
from callsheet.runtime.direct import Answer, as_sent
from callsheet.text import JsonObject
from callsheet.toolbox import Toolbox, proposal_of

__all__ = ["ToolboxCapability"]

# In a response's metadata: by call id, the questions that its pause put to the application.
_ASKED = "callsheet_asked"


class ToolboxCapability(AbstractCapability[Any]):
    """Gives an agent a toolbox's tools: `Agent(..., capabilities=[ToolboxCapability(toolbox)])`.

    A call that waits is a deferred call, so add `DeferredToolRequests` to the `output_type`.

    Args:
        toolbox: Its tools get the agent's deps as `ctx.deps`.
        run_id: The run, or a function of the deps that names it. By default, the
            `conversation_id`.
    """

    def __init__(self, toolbox: Toolbox, *, run_id: RunId | None = None) -> None:
        self._bridge = Bridge(toolbox, run_id)
        self._toolset = _Toolset(self._bridge)

    def get_toolset(self) -> AbstractToolset[Any]:
        """Called by pydantic-ai."""
        return self._toolset

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Called by pydantic-ai."""
        if isinstance(node, CallToolsNode):
            reply = await _reply(self._bridge, ctx, node.model_response)
            await reply.catch_up(_returns_so_far(ctx))
            if node.tool_call_results is None:
                await reply.run.propose(list(reply.calls.values()))
            else:
                await reply.take_answers(node)
        elif isinstance(node, ModelRequestNode) and (response := _last_response(ctx)):
            returns = [part for part in node.request.parts if isinstance(part, ToolReturnPart)]
            await (await _reply(self._bridge, ctx, response)).catch_up(returns)
        return node


class _Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    @property
    def id(self) -> None:
        return None

    async def get_instructions(self, ctx: RunContext[Any]) -> str | None:
        return await self._bridge.instructions() or None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        view = await self._bridge.runner.config.view()
        tools = {}
        for each in view.definitions():
            tool = view.catalog.find(each.name)
            definition = ToolDefinition(
                name=each.name,
                description=each.description,
                parameters_json_schema=each.parameters,
                strict=False,
                # pydantic-ai starts such a call after all before it, and before any after it.
                sequential=tool is None or tool is call_tool or tool.options.effect != "read",
            )
            tools[each.name] = ToolsetTool(
                toolset=self, tool_def=definition, max_retries=0, args_validator=_Unchecked()
            )
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        reply = await _reply(self._bridge, ctx, _last_response(ctx) or ModelResponse([]))
        sent_id = ctx.tool_call_id or ""
        # A call that another tool makes is not in the reply.
        call = reply.calls.get(sent_id) or proposal(sent_id, reply.tag, name, tool_args)
        arguments = proposal_of(call.id, name, tool_args).arguments
        edits = None if call.fault or arguments == call.arguments else arguments
        if ctx.tool_call_approved:
            await reply.approve(sent_id, edits=edits)
        elif edits is not None:
            raise UsageError(
                f"A pydantic-ai hook changed the arguments of {name}, which are recorded as the "
                "model sent them. Change them with the toolbox's `Hook(before=...)` instead."
            )
        answer = await reply.advance(sent_id, call, is_resumed=ctx.tool_call_approved)
        result = result_of(answer)
        if result is None:
            raise await reply.pause(sent_id, answer)
        if answer.call.outcome == "denied":
            return ToolDenied(result.text)
        if result.is_error:
            raise ToolFailed(result.text)
        return _content(result)


class _Unchecked:
    """Leaves validation to the toolbox, whose errors tell the model how to mend the call."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> JsonObject:
        return parse_call("", "", input if isinstance(input, str) else input.decode()).arguments

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


class _Reply:
    """One response of the model, and what the journal has of its calls to the toolbox."""

    def __init__(self, run: Conversation, response: ModelResponse, names: Sequence[str]) -> None:
        parts = response.tool_calls
        self.run = run
        self.tag = tag_of(response.timestamp.timestamp(), [part.tool_call_id for part in parts])
        self.calls = {
            part.tool_call_id: proposal(part.tool_call_id, self.tag, part.tool_name, part.args)
            for part in parts
            if part.tool_name in names
        }
        if response.finish_reason == "length" and parts and parts[-1].tool_call_id in self.calls:
            self.calls[parts[-1].tool_call_id] = cut_off(self.calls[parts[-1].tool_call_id])
        self._response = response

    async def advance(self, sent_id: str, call: ToolCall, *, is_resumed: bool) -> Answer:
        """Run a call, but not past an earlier one that is itself waiting for its turn."""
        state = await self.run.state() if self._asked else RunState(())
        earlier = (
            list(self.calls)[: list(self.calls).index(sent_id)] if sent_id in self.calls else []
        )
        queued = [
            known
            for other in earlier
            if other in self._asked and (known := state.calls.get(self.calls[other].id))
            if known.phase is Phase.PROPOSED and not known.joins
        ]
        if queued and is_resumed:  # it may have been denied since, so it must not be run from here
            self._note(sent_id, [])
            raise ApprovalRequired({"reason": f"it waits for call {queued[0].id}", "pending": []})
        ahead = [as_sent(state, known.id) for known in queued]
        return (await self.run.advance([*ahead, call]))[-1]

    async def pause(self, sent_id: str, answer: Answer) -> Exception:
        """A call that only waits behind another asks for approval, which means "go on"."""
        own = questions_of(await self.run.state(), answer.state)
        self._note(sent_id, own)
        metadata = {"reason": reason_of(answer), "pending": list(map(described, answer.pending))}
        is_external = own and own[0].phase is Phase.AWAITING_RESULT
        return CallDeferred(metadata) if is_external else ApprovalRequired(metadata)

    async def take_answers(self, node: CallToolsNode[Any, Any]) -> None:
        """Record what a run is resumed with, before any of its calls goes on."""
        answers = node.tool_call_results or {}
        for sent_id, answer in answers.items():
            if sent_id not in self.calls or answer == "skip":
                continue
            by = (node.tool_call_answered_by or {}).get(sent_id)
            if isinstance(answer, ToolDenied):
                if call := self._find(await self.run.state(), sent_id):
                    await self.run.drop(call, answer.message, by=by)
            elif isinstance(answer, ToolApproved):
                await self.approve(sent_id, edits=answer.override_args, by=by)
            else:
                await self._settle(sent_id, by, **_outcome(answer))
                # So the call is made again, and the model gets the result masked and bounded.
                answers[sent_id] = ToolApproved()

    async def approve(self, sent_id: str, edits: JsonObject | None, by: str | None = None) -> None:
        for question in await self._questions(sent_id):
            if edits and question.parent:
                raise UsageError(
                    "override_args cannot change a script or a sub-agent that has begun. To change "
                    f"the call inside it, use toolbox.approve(run_id, {question.id!r}, arguments=)."
                )
            if edits and self.calls[sent_id].name == call_tool.name:
                edits = edits.get("arguments")
            await self.run.approve(question, by=by, edits=edits)

    async def catch_up(self, returns: Sequence[ToolReturnPart]) -> None:
        """End the calls that were answered without the toolbox, by a hook or an inline handler."""
        returns = [part for part in returns if part.tool_call_id in self.calls]
        state = await self.run.state() if returns else RunState(())
        for part in returns:
            call = state.calls.get(self.calls[part.tool_call_id].id)
            if call is None or call.has_ended:
                continue
            text, by = part.model_response_str(), part.answered_by
            if call.deferred and part.outcome != "denied":
                outcome = {"value": part.content} if part.outcome == "success" else {"error": text}
                await self._settle(part.tool_call_id, by, **outcome)
                (answer,) = await self.run.advance([self.calls[part.tool_call_id]])
                if result := result_of(answer):
                    part.content = _content(result)
            else:
                await self.run.drop(call, text, by=by)

    async def _settle(self, sent_id: str, by: str | None, **outcome: Any) -> None:
        # Of a script's calls, only the first gets the result. The others ask again.
        for question in (await self._questions(sent_id))[:1]:
            await self.run.settle(question, by=by, **outcome)

    async def _questions(self, sent_id: str) -> list[CallState]:
        state = await self.run.state()
        call = self._find(state, sent_id)
        questions = questions_of(state, call) if call else []
        return among(questions, self._asked[sent_id]) if sent_id in self._asked else questions

    def _find(self, state: RunState, sent_id: str) -> CallState | None:
        """A history that has been to a browser and back has lost its timestamps, so its tags."""
        if call := state.calls.get(journal_id(sent_id, self.tag)):
            return call
        sent = self.calls.get(sent_id)
        for call in reversed(state.direct.values()):
            first = as_sent(state, call.id)
            is_same = sent and (first.name, first.arguments) == (sent.name, sent.arguments)
            if is_same and call.id.startswith(journal_id(sent_id, "")):
                return call
        return None

    @property
    def _asked(self) -> dict[str, list[str]]:
        return dict((self._response.metadata or {}).get(_ASKED, {}))

    def _note(self, sent_id: str, questions: Sequence[CallState]) -> None:
        """The dicts are replaced, since an earlier copy of the history shares them."""
        asked = self._asked | {sent_id: list(map(question_id, questions))}
        self._response.metadata = {**(self._response.metadata or {}), _ASKED: asked}


async def _reply(bridge: Bridge, ctx: RunContext[Any], response: ModelResponse) -> _Reply:
    names = [definition.name for definition in await bridge.definitions()]
    return _Reply(bridge.run(ctx.deps, ctx.conversation_id), response, names)


def _last_response(ctx: RunContext[Any]) -> ModelResponse | None:
    return next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)


def _returns_so_far(ctx: RunContext[Any]) -> list[ToolReturnPart]:
    """The results that the last response already has, if the run is being resumed."""
    returns: list[ToolReturnPart] = []
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            break
        returns += [part for part in message.parts if isinstance(part, ToolReturnPart)]
    return returns


def _outcome(answer: Any) -> dict[str, Any]:
    """A result from `DeferredToolResults.calls`, as the keywords of `settle`."""
    if isinstance(answer, ToolReturn):
        return {"value": answer.return_value}
    is_exception = isinstance(answer, ToolFailed | ModelRetry)
    return {"error": answer.message if is_exception else str(answer.content)}


def _content(result: ToolResult) -> str | list[str | BinaryContent]:
    files = [BinaryContent(file.data, media_type=file.media_type) for file in result.files]
    return [result.text, *files] if files else result.text
