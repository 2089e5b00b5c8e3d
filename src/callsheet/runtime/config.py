"""What an agent was given, checked once and shared by all of its runs."""

from collections.abc import Callable, Collection, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Callee
from callsheet.journal.state import RunState
from callsheet.policy.hooks import Hook, callbacks_of
from callsheet.policy.scrub import Scrubber
from callsheet.runtime.builtins import (
    Output,
    call_tool,
    is_builtin,
    read_result,
    search_tools,
    withdraw_waiting_call,
)
from callsheet.runtime.limits import Limits
from callsheet.text import JsonObject
from callsheet.tools.catalog import Catalog, listed
from callsheet.tools.context import takes_context, with_context
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool
from callsheet.tools.tool import Tool
from callsheet.tools.toolset import Inventory, Toolset

if TYPE_CHECKING:
    from callsheet.tools.search import Index

ToolSource: TypeAlias = Callable[..., Any] | Toolset | ProviderTool

_MOST_UNDEFERRED = 30


class RunConfig:
    """How calls are handled, whoever proposes them. The arguments are those of `Agent`."""

    def __init__(
        self,
        tools: Iterable[ToolSource],
        *,
        output: Any = None,
        limits: Limits | None = None,
        scrub: Scrubber | bool = True,
        hooks: Iterable[Hook] = (),
        authorize: Callable[..., Any] | None = None,
        approver: Callable[..., Any] | None = None,
        approval_expiry: float | None = None,
        embeddings: bool = False,
    ) -> None:
        tools = listed(tools)
        hooks = list(hooks) if isinstance(hooks, Iterable) else [hooks]
        _check(hooks, limits, scrub, approval_expiry)
        self.provider_tools = [tool for tool in tools if isinstance(tool, ProviderTool)]
        self.inventory = Inventory(tool for tool in tools if not isinstance(tool, ProviderTool))
        self.output = None if output in (None, str) else Output(output)
        self.limits = limits or Limits()
        self.scrubbers = [Scrubber() if scrub is True else scrub] if scrub else []
        self.before, self.waiting, self.after = callbacks_of(hooks)
        self.authorize = [] if authorize is None else [with_context(authorize, "authorize")]
        self.approver = None if approver is None else with_context(approver, "approver")
        self.approval_expiry = approval_expiry
        self._embeddings = embeddings
        # A list, so that the copies that `within` makes share it.
        self._latest = [ToolView(self.inventory.fixed, self.output, embeddings)]

    @property
    def latest_view(self) -> "ToolView":
        """The tools as they were when `view` was last asked. No toolset is started for this."""
        return self._latest[0]

    async def view(self) -> "ToolView":
        """The tools as they are now. It is the same object for as long as no toolset changes."""
        given = await self.inventory.catalog()
        if given is not self.latest_view.given:
            self._latest[0] = ToolView(given, self.output, self._embeddings)
        return self.latest_view

    async def tool_of(self, state: RunState, call: CallState) -> Tool | None:
        """The tool of a call at any depth of a run, if this agent has it."""
        config: RunConfig | None = self
        if call.parent is not None:
            composite = composite_of(await self.tool_of(state, state.calls[call.parent]))
            config = composite.config if composite else None
        if config is None:
            return None
        fixed = config.inventory.fixed.find(call.tool_name)
        return fixed or (await config.view()).catalog.find(call.tool_name)

    def within(self, outer: "RunConfig", limits: Limits) -> "RunConfig":
        """This configuration for calls inside a call, to which the `outer` one applies as well."""
        inner = copy(self)
        inner.limits = limits
        inner.scrubbers = [*outer.scrubbers, *self.scrubbers]
        inner.before = [*outer.before, *self.before]
        inner.waiting = [*outer.waiting, *self.waiting]
        inner.after = [*outer.after, *self.after]
        inner.authorize = [*outer.authorize, *self.authorize]
        inner.approver = None  # approvals surface in the outermost run
        inner.approval_expiry = self.approval_expiry or outer.approval_expiry
        return inner

    def may_read_deps(self, call: CallState, tool: Tool) -> bool:
        """Whether any of the application's code that is yet to see this call gets the deps."""
        if is_builtin(tool):
            return False
        options, composite = tool.options, composite_of(tool)
        callbacks = [*self.authorize, *self.after, options.authorize, options.reconcile]
        if call.binding is None:
            callbacks += [*self.before, *self.waiting, options.approval, self.approver]
        elif call.is_pending:
            callbacks.append(self.approver)
        in_tool = composite.plans_with_deps() if composite else tool.invoker.signature.takes_context
        return (
            bool(in_tool or options.available)
            or any(map(takes_context, callbacks))
            or any("{deps" in text for text in (*options.resource, str(options.once)))
        )


@dataclass(frozen=True, slots=True)
class Composite:
    """Marks a script or a sub-agent: a tool whose only effects are the calls that it makes.

    Attributes:
        config: That of the calls inside it.
        callees: For a script, finds the tools that it names.
        plans_with_deps: Whether a sub-agent's requests depend on the deps.
    """

    config: RunConfig
    callees: Callable[[JsonObject], dict[str, Callee]] | None = None
    plans_with_deps: Callable[[], bool] = bool


def composite_of(tool: Tool | None) -> Composite | None:
    """What is inside the tool, if it is a script or a sub-agent."""
    role = tool.invoker.role if tool else None
    return role if isinstance(role, Composite) else None


class ToolView:
    """An agent's tools at one moment, and what a model is shown of them.

    Attributes:
        given: The application's tools.
        catalog: Those and the built-in ones.
        deferred: The tools whose definitions are sent only on demand.
        gated: The tools that have an `available` check.
    """

    def __init__(self, given: Catalog, output: Output | None = None, embeddings: bool = False):
        is_large = len(given.tools) > _MOST_UNDEFERRED
        self.given = given
        self.deferred = {
            tool
            for tool in given.tools
            if (is_large if tool.options.defer is None else tool.options.defer)
        }
        self.gated = [tool for tool in given.tools if tool.options.available]
        ours: list[Tool] = [search_tools, call_tool] if self.deferred else []
        # `read_result` is there from the start: adding it on demand would change the prefix.
        ours += [read_result, withdraw_waiting_call] if given.tools else []
        self.catalog = Catalog([*given.tools, *ours, *([output.tool] if output else [])])
        self._embeddings = embeddings

    @cached_property
    def index(self) -> "Index":
        from callsheet.tools.search import Index

        return Index(self.given.tools, embeddings=self._embeddings)

    def definitions(
        self,
        hidden: Collection[Tool] = (),
        pinned: Collection[Tool] = (),
        *,
        natively: bool = False,
        may_withdraw: bool = False,
    ) -> list[Definition]:
        """What a request offers.

        Args:
            hidden: The tools that are not available now.
            pinned: Those that are not to be deferred.
            natively: The provider does the deferring.
            may_withdraw: The conversation has gone on beside a waiting call.
        """
        deferred = self.deferred.difference(pinned)
        left_out = {*hidden, *((search_tools, call_tool) if natively else deferred)}
        if not may_withdraw:
            left_out.add(withdraw_waiting_call)
        return [
            self._definition(tool, tool in deferred)
            for tool in self.catalog.tools
            if tool not in left_out
        ]

    def _definition(self, tool: Tool, deferred: bool) -> Definition:
        definition = self.catalog.definition(tool)
        if tool is call_tool:  # it stands for any of the deferred tools
            return replace(
                definition, writes=any(t.options.effect != "read" for t in self.deferred)
            )
        if deferred or tool is read_result:
            return replace(definition, deferred=deferred, standby=tool is read_result)
        return definition


def _check(hooks: Iterable[object], limits: object, scrub: object, expiry: object) -> None:
    if not all(isinstance(hook, Hook) for hook in hooks):
        raise UsageError("hooks takes a list of `Hook(before=..., after=...)`.")
    if not isinstance(limits, Limits | None):
        raise UsageError("limits takes a `Limits`, such as `Limits(turns=10)`.")
    if not isinstance(scrub, Scrubber | bool):
        raise UsageError("scrub takes True, False or such as `Scrubber(secrets=[key])`.")
    if expiry is not None and not (isinstance(expiry, int | float) and expiry > 0):
        raise UsageError("approval_expiry takes a number of seconds above 0, or None.")
