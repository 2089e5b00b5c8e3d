"""The application's view of every call."""

from collections.abc import Callable, Sequence
from typing import Any

from callsheet.tools.context import with_context
from callsheet.tools.options import CallCallback


class Hook:
    """Functions of `(call)` or `(call, ctx)`, plain or async, that wrap every call.

    Args:
        before: Sees each valid call before it is authorized or approved, and again each time
            that a call which waits behind another is taken up, as on a resume. It returns `None`,
            or a dict of arguments to use instead; it raises `ToolError` to block the call.
        waiting: Sees a call once it is on record as waiting for an approval or a result. Notify a
            reviewer here.
        after: Sees each call, valid or not, once it has its outcome.
    """

    def __init__(
        self,
        *,
        before: Callable[..., Any] | None = None,
        waiting: Callable[..., Any] | None = None,
        after: Callable[..., Any] | None = None,
    ) -> None:
        self._before = before and with_context(before, "before")
        self._waiting = waiting and with_context(waiting, "waiting")
        self._after = after and with_context(after, "after")


def callbacks_of(hooks: Sequence[Hook]) -> tuple[list[CallCallback], ...]:
    """The hooks' `before`, `waiting` and `after` functions, each kind in order."""
    return (
        [hook._before for hook in hooks if hook._before],
        [hook._waiting for hook in hooks if hook._waiting],
        [hook._after for hook in hooks if hook._after],
    )
