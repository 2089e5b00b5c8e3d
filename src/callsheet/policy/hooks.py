"""The application's view of every call."""

from collections.abc import Callable, Sequence
from typing import Any

from callsheet.tools.context import with_context
from callsheet.tools.options import CallCallback


class Hook:
    """Functions of `(call)` or `(call, ctx)`, plain or async, that wrap every call.

    Args:
        before: Sees each valid call once, before it is authorized or approved. It returns `None`,
            or a dict of arguments to use instead; it raises `ToolError` to block the call.
        after: Sees each call, valid or not, once it has its outcome.
    """

    def __init__(
        self, *, before: Callable[..., Any] | None = None, after: Callable[..., Any] | None = None
    ) -> None:
        self._before = before and with_context(before, "before")
        self._after = after and with_context(after, "after")


def callbacks_of(hooks: Sequence[Hook]) -> tuple[list[CallCallback], list[CallCallback]]:
    """The hooks' `before` functions and their `after` functions, each in order."""
    before = [hook._before for hook in hooks if hook._before]
    return before, [hook._after for hook in hooks if hook._after]
