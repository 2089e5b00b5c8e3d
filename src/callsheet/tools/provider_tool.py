"""Tools that the provider runs itself."""

from typing import Any, Literal, TypeAlias, get_args

from callsheet.errors import UsageError

Kind: TypeAlias = Literal["web_search", "web_fetch", "code_execution"]


class ProviderTool:
    """A tool that the provider runs on its own servers. List it in `tools=` beside your own.

    Args:
        kind: `"web_search"`, `"web_fetch"` or `"code_execution"`.
        calls_tools: Let the code that `code_execution` runs call your tools. Those still run here,
            with the same checks as any other call.
        **options: Added unchanged to the provider's own definition of the tool.
    """

    def __init__(self, kind: Kind, /, *, calls_tools: bool = False, **options: Any) -> None:
        if kind not in get_args(Kind):
            raise UsageError(
                f"A provider tool is one of {', '.join(get_args(Kind))}, not {kind!r}."
            )
        if calls_tools and kind != "code_execution":
            raise UsageError(f"Only code_execution can call tools. Leave calls_tools= off {kind}.")
        self.kind = kind
        self.calls_tools = calls_tools
        self.options = options

    def __repr__(self) -> str:
        return f"ProviderTool({self.kind!r})"
