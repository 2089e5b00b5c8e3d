"""How calls are handled, whoever proposes them."""

from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.runtime.bounds import read_result
from callsheet.runtime.limits import Limits
from callsheet.runtime.output import Output
from callsheet.tools.catalog import Catalog, listed
from callsheet.tools.context import Context, with_context
from callsheet.tools.provider_tool import ProviderTool

CallCallback: TypeAlias = Callable[[Call, Context[Any]], Any]
ToolSource: TypeAlias = Callable[..., Any] | ProviderTool


class Rules:
    """The pipeline's configuration, checked once and shared by all of an agent's runs."""

    def __init__(
        self,
        tools: Iterable[ToolSource],
        *,
        output: Any = None,
        limits: Limits | None,
        scrub: Scrubber | bool,
        hooks: Iterable[Hook],
        authorize: Callable[..., Any] | None,
        approver: Callable[..., Any] | None,
        approval_expiry: float | None = None,
    ) -> None:
        hooks = list(hooks) if isinstance(hooks, Iterable) else [hooks]
        if not all(isinstance(hook, Hook) for hook in hooks):
            raise UsageError("hooks takes a list of `Hook(before=..., after=...)`.")
        if not isinstance(limits, Limits | None):
            raise UsageError("limits takes a `Limits`, such as `Limits(turns=10)`.")
        if approval_expiry is not None and not (
            isinstance(approval_expiry, int | float) and approval_expiry > 0
        ):
            raise UsageError("approval_expiry takes a number of seconds above 0, or None.")
        tools = listed(tools)
        self.provider_tools = [tool for tool in tools if isinstance(tool, ProviderTool)]
        self.output = None if output in (None, str) else Output(output)
        ours = [tool for tool in tools if not isinstance(tool, ProviderTool)]
        # `read_result` is there from the start: adding it on demand would change the prefix.
        ours += [read_result] if ours else []
        self.catalog = Catalog([*ours, self.output.tool] if self.output else ours)
        self.gated = [tool for tool in self.catalog.tools if tool.options.available]
        self.scrubber = _scrubber(scrub)
        self.limits = limits or Limits()
        self.before = [hook._before for hook in hooks if hook._before]
        self.after = [hook._after for hook in hooks if hook._after]
        self.authorize = None if authorize is None else with_context(authorize, "authorize")
        self.approver = None if approver is None else with_context(approver, "approver")
        self.approval_expiry = approval_expiry


class _NoScrubber(Scrubber):
    def text(self, text: str) -> str:
        return text

    def data(self, value: Any) -> Any:
        return value

    def knowing(self, *holders: object) -> Self:
        return self


def _scrubber(scrub: Scrubber | bool) -> Scrubber:
    if isinstance(scrub, bool):
        return Scrubber() if scrub else _NoScrubber()
    if not isinstance(scrub, Scrubber):
        raise UsageError(
            "scrub takes True, False or a `Scrubber`, such as `Scrubber(secrets=[key])`."
        )
    return scrub
