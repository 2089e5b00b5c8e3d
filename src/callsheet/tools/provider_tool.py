"""Tools that the provider runs itself."""

from typing import Any, Literal, TypeAlias, get_args

from callsheet.errors import UsageError

Kind: TypeAlias = Literal["web_search", "web_fetch", "code_execution"]


class ProviderTool:
    """Declared beside your tools, and never run here.

    `options` are added to the provider's own definition of the tool, as they are.
    """

    def __init__(self, kind: Kind, /, **options: Any) -> None:
        if kind not in get_args(Kind):
            raise UsageError(
                f"A provider tool is one of {', '.join(get_args(Kind))}, not {kind!r}."
            )
        self.kind = kind
        self.options = options

    def __repr__(self) -> str:
        return f"ProviderTool({self.kind!r})"
