"""How calls are handled, whoever proposes them."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, TypeAlias

from callsheet.errors import UsageError
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.runtime.limits import Limits
from callsheet.runtime.menu import Menu
from callsheet.runtime.output import Output
from callsheet.tools.catalog import listed
from callsheet.tools.context import with_context
from callsheet.tools.provider_tool import ProviderTool
from callsheet.tools.toolset import Inventory, Toolset

ToolSource: TypeAlias = Callable[..., Any] | Toolset | ProviderTool


class Rules:
    """The pipeline's configuration, checked once and shared by all of an agent's runs."""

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
        self.before = [hook._before for hook in hooks if hook._before]
        self.after = [hook._after for hook in hooks if hook._after]
        self.authorize = [] if authorize is None else [with_context(authorize, "authorize")]
        self.approver = None if approver is None else with_context(approver, "approver")
        self.approval_expiry = approval_expiry
        self.latest_menu = Menu(self.inventory.fixed, self.output, embeddings)
        self._embeddings = embeddings

    async def menu(self) -> Menu:
        """The same object for as long as no toolset changes."""
        given = await self.inventory.catalog()
        if given is not self.latest_menu.given:
            self.latest_menu = Menu(given, self.output, self._embeddings)
        return self.latest_menu

    def within(self, outer: "Rules") -> "Rules":
        """These rules for calls made inside a call, to which the `outer` ones apply as well."""
        inner = copy(self)
        inner.scrubbers = [*outer.scrubbers, *self.scrubbers]
        inner.before = [*outer.before, *self.before]
        inner.after = [*outer.after, *self.after]
        inner.authorize = [*outer.authorize, *self.authorize]
        inner.approver = None  # approvals surface in the outermost run
        inner.approval_expiry = self.approval_expiry or outer.approval_expiry
        inner.menu = self.menu  # type: ignore[method-assign]  # so that its cache is shared
        return inner


def _check(hooks: Iterable[object], limits: object, scrub: object, expiry: object) -> None:
    if not all(isinstance(hook, Hook) for hook in hooks):
        raise UsageError("hooks takes a list of `Hook(before=..., after=...)`.")
    if not isinstance(limits, Limits | None):
        raise UsageError("limits takes a `Limits`, such as `Limits(turns=10)`.")
    if not isinstance(scrub, Scrubber | bool):
        raise UsageError("scrub takes True, False or such as `Scrubber(secrets=[key])`.")
    if expiry is not None and not (isinstance(expiry, int | float) and expiry > 0):
        raise UsageError("approval_expiry takes a number of seconds above 0, or None.")
