"""What the runtime tells a tool or a callback about the current call."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar, cast
from weakref import WeakKeyDictionary

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.messages import CLEAN, Taint, Usage

Deps = TypeVar("Deps")

# For each callback that `with_context` has adapted, the application's own function.
_adapted = WeakKeyDictionary[Callable[..., Any], Callable[..., Any]]()


class Context(Generic[Deps]):
    """A parameter of this type is filled by the runtime and hidden from the model.

    To test a tool by itself, make one: `refund(Context(deps), "A-17")`.

    Attributes:
        deps: What the caller passed as `deps`. It is never stored.
        run_id: The run that made the call.
        call_id: Unique in the run.
        idempotency_key: The same on every attempt at this call, in any process.
        labels: What the run was given as `labels`, such as its tenant and its user.
    """

    __slots__ = ("call_id", "deps", "idempotency_key", "labels", "run_id")

    def __init__(
        self,
        deps: Deps | None = None,
        *,
        run_id: str = "",
        call_id: str = "",
        idempotency_key: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> None:
        self.deps = cast("Deps", deps)
        self.run_id = run_id
        self.call_id = call_id
        self.idempotency_key = idempotency_key
        self.labels: Mapping[str, str] = dict(labels or {})

    @property
    def calls(self) -> Sequence[Call]:
        """The run's calls so far."""
        return ()

    @property
    def seen(self) -> Sequence[Call]:
        """The calls whose results the model had been given when it made this call."""
        return ()

    @property
    def user_messages(self) -> Sequence[str]:
        """What the user has written, oldest first. No summary, document or sub-agent's task."""
        return ()

    @property
    def taint(self) -> Taint:
        """What the model had received: `untrusted` and `private` each name a source, if any."""
        return CLEAN

    @property
    def usage(self) -> Usage:
        """The tokens that the run has used so far, with its sub-agents, over all its resumes."""
        return Usage()

    def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Tell the application how the call is going. The model is not told.

        Args:
            fraction: How much is done, from 0 to 1.
            message: What the tool is doing. It is masked like a result.
        """

    def __repr__(self) -> str:
        return f"Context(run_id={self.run_id!r}, call_id={self.call_id!r})"


def with_context(
    callback: Callable[..., Any], what: str, *, subject: str = "call"
) -> Callable[[Any, Context[Any]], Any]:
    """Adapt a callback of `(call)` or `(call, ctx)`, so that it always takes `(call, ctx)`.

    A second parameter with a default keeps it, as in `lambda call, limit=limit: ...`, unless it is
    named `ctx` or `context`.
    """
    takes_one, takes_two = accepts(callback, 1), accepts(callback, 2)
    if takes_two and not (takes_one and _second_is_unrelated_default(callback)):
        return callback
    if not takes_one:
        raise UsageError(f"{what} must be a function of ({subject}) or ({subject}, ctx).")

    async def awaiting(first: Any, _: Context[Any]) -> Any:
        result = callback(first)
        return await result if inspect.isawaitable(result) else result

    adapted = awaiting if is_async(callback) else lambda first, _: callback(first)
    _adapted[adapted] = callback
    return adapted


def takes_context(callback: Callable[..., Any] | None) -> bool:
    """Whether the application's function behind `with_context` gets to see the context."""
    return callback is not None and not (inspect.isfunction(callback) and callback in _adapted)


def check_takes_call(
    callback: Callable[..., Any] | None, option: str, parameters: Collection[str]
) -> None:
    """Refuse a callback that is plainly written for the tool's parameters or for `(ctx, call)`."""
    if callback is None:
        return
    own = _adapted.get(callback, callback) if inspect.isfunction(callback) else callback
    with suppress(ValueError, StopIteration):  # no signature, or no named parameter
        first = next(iter(inspect.signature(own).parameters))
        # A name of a letter or two is too short to show what its author meant.
        names_parameter = first in parameters and first != "call" and len(first) > 2
        if first in ("ctx", "context") or names_parameter:
            raise UsageError(
                f"{option}= takes a function of (call) or (call, ctx), but its first parameter is "
                f'named {first!r}. Read an argument as call.arguments["name"].'
            )


def accepts(callback: Any, count: int) -> bool:
    """Whether `callback` can be called with this many positional arguments."""
    try:
        inspect.signature(callback).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a built-in that publishes no signature
        return count == 1
    return True


def is_async(callback: Any) -> bool:
    """Whether calling this gives an awaitable, seen through partials, wrappers and `__call__`."""
    if inspect.iscoroutinefunction(callback):
        return True
    if isinstance(callback, partial):
        return is_async(callback.func)
    if hasattr(callback, "__wrapped__"):
        return is_async(callback.__wrapped__)
    return inspect.iscoroutinefunction(type(callback).__call__)


def _second_is_unrelated_default(callback: Callable[..., Any]) -> bool:
    second = list(inspect.signature(callback).parameters.values())[1:2]
    return any(p.default is not p.empty and p.name not in ("ctx", "context") for p in second)
